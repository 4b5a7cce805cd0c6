"""Servers with a Java frontend that reads config.properties and starts Python workers."""

import re
from collections.abc import Sequence

import msgspec

from headroom.core.facts.requests import ConfiguredLimit, LimitPitfall
from headroom.core.launch import Launch, Plan
from headroom.servers.command_line import CommandLine
from headroom.servers.declaration import Role
from headroom.servers.settings import Environment, ReadFile, Settings, parse_byte_count, parse_count

DEFAULT_LIMIT_BYTES = 6_553_500
WORKER_SCRIPT = r"model_service_worker\.py"


def worker_port(command: CommandLine) -> str | None:
    return command.port("--port", "--sock-name")


class JavaFrontend(msgspec.Struct, frozen=True):
    """One such server's frontend: its process, its launch and, as a `RequestLimit`, its size limit."""

    server: str
    title: str
    main_class: str
    package: str  # Of its Python workers. In capitals, it begins the names of its variables.

    @property
    def role(self) -> str:
        return f"{self.server}-frontend"

    def recognise(self, command: CommandLine, parent: Role | None) -> Role | None:
        """The rule for `java`."""
        return Role(self.server, self.role, launcher=True) if self.main_class in command.args else None

    def owns_script(self, command: CommandLine) -> bool:
        return command.path.split("/")[-2:-1] == [self.package]

    def read_launch(self, settings: Settings) -> Launch:
        properties = self._read_properties(settings)
        if _accepts_variables(properties):
            for key in ("default_workers_per_model", "load_models", "model_store"):
                properties[key] = settings.get(self._variable(key)) or properties.get(key, "")
        workers = parse_count(properties.get("default_workers_per_model")) or settings.count(
            "SAGEMAKER_MODEL_SERVER_WORKERS"
        )
        store = settings.get("-s", "--model-store") or properties.get("model_store")
        models = settings.get("-m", "--models") or properties.get("load_models") or ""
        model = models.rpartition("=")[2]
        listed = re.search(r"\0(?:-m|--models)((?:\0[^-\0][^\0]*)+)", "\0".join(settings.argv))
        several = "," in models or models.lower() == "all" or bool(listed and listed[1].count("\0") > 1)
        if not model or "://" in model or several:
            model = ""
        elif store and not model.startswith("/"):
            model = f"{store}/{model}"
        return Launch(
            Plan(server=self.server, workers=workers or 1),
            model or None,
            workers_stated=workers is not None,
            forks_after_loading=_is_true(properties.get("preload_model")),
            one_model=not several,
            unpacks_to=f"{settings.get('-Djava.io.tmpdir') or '/tmp'}/models",
        )

    def read(self, argv: Sequence[str], environment: Environment, read_file: ReadFile) -> ConfiguredLimit:
        """The request size limit."""
        properties = self._read_properties(Settings(argv, environment, read_file))
        in_file = parse_byte_count(properties.get("max_request_size"))
        variable = self._variable("max_request_size")
        in_variable = parse_byte_count(environment.get(variable))
        if not in_variable:
            origin = f"max_request_size in {self.title}'s config.properties" if in_file else None
            return ConfiguredLimit(
                in_file or DEFAULT_LIMIT_BYTES,
                origin or f"{self.title}'s default",
                f"Set max_request_size={{size}} in {self.title}'s config.properties.",
            )
        origin, how_to_raise = f"{self.title}'s {variable}", f"Start {self.title} with {variable}={{size}}."
        if _accepts_variables(properties):
            return ConfiguredLimit(in_variable, origin, how_to_raise)
        ignored = LimitPitfall(
            in_file or DEFAULT_LIMIT_BYTES,
            f"{self.title} ignores {variable} until config.properties has enable_envvars_config=true. "
            "Add that, and restart it.",
        )
        return ConfiguredLimit(in_variable, origin, how_to_raise, in_force=ignored.size, trap=ignored)

    def _variable(self, key: str) -> str:
        return f"{self.package}_{key}".upper()

    def _read_properties(self, settings: Settings) -> dict[str, str]:
        """Java's `key=value`, `key: value` or `key value`, in which these servers expand `$$VARIABLE$$`."""
        path = (
            settings.get(self._variable("config_file"))
            or settings.get("-f", f"--{self.package}-config-file", f"--{self.package}-config")
            or "config.properties"
        )
        pairs = re.findall(r"^[ \t]*(\w+)[ \t]*[=: \t](.*)$", settings.read_file(path), re.MULTILINE)
        return {
            key: re.sub(r"\$\$(\w+)\$\$", lambda match: settings.environment.get(match[1], ""), value.strip())
            for key, value in pairs
        }


def _is_true(value: str | None) -> bool:
    return (value or "").lower() == "true"


def _accepts_variables(properties: dict[str, str]) -> bool:
    return _is_true(properties.get("enable_envvars_config"))
