"""What an AdmissionReview asks, and the shape of an entry that answers it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from muster.classify.directory import Directory
from muster.classify.rules import Submitter
from muster.model.fields import Fields, Json
from muster_webhooks.draft import Draft


@dataclass(frozen=True, slots=True)
class AdmissionRequest:
    draft: Draft
    old: Json | None
    """The stored object, on an update."""
    namespace: str
    submitter: Submitter
    manager: str
    """The field manager that the client names, if any."""
    subresource: str = ""
    withheld: dict[str, object] = field(default_factory=dict)
    """For the log: what shadow mode has kept an entry from setting."""

    @classmethod
    def read(cls, request: Json) -> "AdmissionRequest":
        fields = Fields(request)
        user = fields["userInfo"]
        return cls(
            Draft(fields["object"].raw),
            fields["oldObject"].raw or None,
            fields.text("namespace"),
            Submitter(user.text("username"), user.texts("groups")),
            fields["options"].text("fieldManager"),
            fields.text("subResource"),
        )


Entry = Callable[[AdmissionRequest, Directory], list[str]]
"""Changes the request's draft, and returns warnings for the submitter. An InputError refuses the object."""
