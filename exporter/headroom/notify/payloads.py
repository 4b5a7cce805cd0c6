"""The JSON bodies and sending rules for Alertmanager, webhooks and Slack."""

import html
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from headroom.core.units import MINUTE
from headroom.notify.notification import Notification, rfc3339

# Alertmanager resolves an alert that is not sent again within this. It outlasts the usual `group_wait`,
# so that a pod's last alert still pages after the pod has gone.
VALID_SECONDS = 5 * MINUTE
SLACK_TEXT_LENGTH = 3000  # The most that a section takes.
_NO_TIME = "0001-01-01T00:00:00Z"
_SLACK_ERROR_CODES = frozenset(
    {
        "action_prohibited",
        "channel_is_archived",
        "channel_not_found",
        "invalid_payload",
        "invalid_token",
        "no_active_hooks",
        "no_service",
        "no_service_id",
        "no_team",
        "no_text",
        "posting_to_general_channel_denied",
        "rollup_error",
        "team_disabled",
        "too_many_attachments",
        "user_not_found",
    }
)
_SLACK_COLOURS = {"critical": "#d93025", "warning": "#f9ab00", "resolved": "#188038", "update": "#80868b"}
_SLACK_CODE = re.compile(r"`[^`]+`")
_SLACK_MARKUP = re.compile(r"[*_~`]|:\w+:")


@dataclass(frozen=True, slots=True)
class ReceiverKind:
    """The payload and the rules of Alertmanager, a webhook or Slack."""

    name: str
    # Builds the JSON body from the notifications, oldest first, and the current time.
    payload: Callable[[Sequence[Notification], float], object]
    batch_size: int
    path: str = ""  # Added to a URL that lacks it.
    pause_seconds: float = 0.0  # Between two messages.
    forgets: bool = False  # It must be reminded often of what fires, and at once after an outage.
    deduplicates: bool = False  # Sending it the same alert twice does no harm.
    error_codes: frozenset[str] = frozenset()  # Bodies of error responses that are safe to quote.


def _alertmanager(notifications: Sequence[Notification], now: float) -> object:
    latest = {notification.key: notification for notification in notifications}
    return [
        {
            "labels": notification.labels,
            "annotations": notification.annotations,
            "startsAt": rfc3339(notification.start),
            "endsAt": rfc3339(now + VALID_SECONDS if notification.end is None else notification.end),
            "generatorURL": notification.annotations.get("status_url", ""),
        }
        for notification in map(_firing_if_never_accepted, latest.values())
    ]


def _firing_if_never_accepted(notification: Notification) -> Notification:
    """Send a resolved alert as firing if Alertmanager never got it, and let it expire there.

    Alertmanager notifies nobody of an alert that is already resolved when it first arrives.
    """
    if notification.end is None or not notification.ended_unheard:
        return notification
    late = f"This ended at {rfc3339(notification.end)}, while Alertmanager could not be reached."
    description = f"{notification.annotations['description']} {late}"
    return replace(
        notification, end=None, annotations=notification.annotations | {"description": description}
    )


def _webhook(notifications: Sequence[Notification], _now: float) -> object:
    """The group is named as under Alertmanager's `group_by: ['...']`, after the alert that began it."""
    [notification] = notifications
    group = dict(sorted((notification.page_labels or notification.labels).items()))
    pairs = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in group.items())
    return {
        "version": "4",
        "groupKey": f"{{}}:{{{pairs}}}",
        "truncatedAlerts": 0,
        "status": notification.status,
        "receiver": "headroom",
        "groupLabels": notification.labels,
        "commonLabels": notification.labels,
        "commonAnnotations": notification.annotations,
        "externalURL": "",
        "alerts": [
            {
                "status": notification.status,
                "labels": notification.labels,
                "annotations": notification.annotations,
                "startsAt": rfc3339(notification.start),
                "endsAt": _NO_TIME if notification.end is None else rfc3339(notification.end),
                "generatorURL": notification.annotations.get("status_url", ""),
                "fingerprint": _fingerprint(notification),
            }
        ],
    }


def _fingerprint(notification: Notification) -> str:
    """The alert's fingerprint as Alertmanager computes it: 64-bit FNV-1a of the sorted labels."""
    digest = 0xCBF29CE484222325
    for byte in b"".join(text.encode() + b"\xff" for pair in notification.key for text in pair):
        digest = (digest ^ byte) * 0x100000001B3 % 2**64
    return f"{digest:016x}"


def _slack(notifications: Sequence[Notification], _now: float) -> object:
    titles = "\n".join(map(_slack_title, notifications))
    return {
        "text": html.escape(titles, quote=False),
        "mrkdwn": False,
        "attachments": [_slack_attachment(notification) for notification in notifications],
    }


def _slack_state(notification: Notification) -> str:
    if notification.end is not None:
        return "resolved"
    return "update" if notification.page_labels else notification.labels["severity"]


def _slack_title(notification: Notification) -> str:
    labels = notification.labels
    place = "/".join(labels[name] for name in ("namespace", "pod", "host") if name in labels)
    return f"[{_slack_state(notification).upper()}] {labels['alertname']} on {place}"


def _slack_attachment(notification: Notification) -> object:
    """No path or process name in it can become a mention or a link."""
    notes = notification.annotations
    labels = " ".join(
        f"{name}={value}" for name, value in notification.key if name not in ("severity", "origin")
    )
    if notification.end is None:
        paragraphs = [_plain(notes["description"]), *map(_with_code, notes["remedy"].splitlines())]
        footer = f"{labels}\nSince {rfc3339(notification.start)}."
    else:
        paragraphs = [_plain(f"No longer true: {notes['summary']}\n{notes['description']}")]
        footer = f"{labels}\nFrom {rfc3339(notification.start)} to {rfc3339(notification.end)}."
    return {
        "color": _SLACK_COLOURS[_slack_state(notification)],
        "blocks": [
            *({"type": "section", "text": text} for text in paragraphs if text["text"]),
            {"type": "context", "elements": [_plain(footer), *_slack_links(notes)]},
        ],
    }


def _slack_links(notes: dict[str, str]) -> list[dict[str, object]]:
    titles = {"runbook_url": "Runbook", "status_url": "Status page"}
    links = [
        f"<{html.escape(notes[key], quote=False)}|{title}>" for key, title in titles.items() if key in notes
    ]
    elements = [_markup(link) for link in links if len(link) <= SLACK_TEXT_LENGTH]
    if "runbook_url" not in notes:
        elements.append(_with_code(f"Runbook: `{notes['runbook']}`"))
    if "tunnel" in notes:
        elements.append(_with_code(f"From another machine, first run `{notes['tunnel']}`"))
    return elements


def _with_code(text: str) -> dict[str, object]:
    """Show what is in backticks as code, unless Slack would take something else in the text for markup."""
    prose, spans = _SLACK_CODE.subn("", text)
    if not spans or _SLACK_MARKUP.search(prose):
        return _plain(text)
    return _markup(html.escape(text, quote=False)[:SLACK_TEXT_LENGTH])


def _markup(text: str) -> dict[str, object]:
    # Without `verbatim`, Slack would make mentions of @here and #names.
    return {"type": "mrkdwn", "text": text, "verbatim": True}


def _plain(text: str) -> dict[str, object]:
    return {"type": "plain_text", "text": html.escape(text, quote=False)[:SLACK_TEXT_LENGTH], "emoji": False}


ALERTMANAGER = ReceiverKind(
    "alertmanager", _alertmanager, batch_size=64, path="/api/v2/alerts", forgets=True, deduplicates=True
)
WEBHOOK = ReceiverKind("webhook", _webhook, batch_size=1)
# Slack allows one message a second.
SLACK = ReceiverKind("slack", _slack, batch_size=10, pause_seconds=1.0, error_codes=_SLACK_ERROR_CODES)
