from headroom.api.checking import check as check
from headroom.api.checking import check_manifest as check_manifest
from headroom.api.explaining import explain as explain
from headroom.api.replaying import replay as replay
from headroom.core.errors import InputError as InputError
from headroom.tools.check.result import CheckResult as CheckResult
from headroom.tools.explain import ExplainResult as ExplainResult
from headroom.tools.replay.result import ReplayResult as ReplayResult

__version__: str
