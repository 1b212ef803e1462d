"""Kubernetes' own types, as Muster's custom resources embed them."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from muster.api.base import ApiModel

DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DNS_SUBDOMAIN = rf"{DNS_LABEL}(\.{DNS_LABEL})*"
LABEL_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_QUANTITY = r"^([0-9]{1,18}|[0-9]{1,6}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?)$"

LABEL_KEY = f"^({DNS_SUBDOMAIN}/)?{LABEL_WORD}$"

Name = Annotated[str, Field(max_length=253, pattern=f"^{DNS_SUBDOMAIN}$")]
ShortName = Annotated[str, Field(max_length=63, pattern=f"^{DNS_SUBDOMAIN}$")]  # also fits in a label
LabelKey = Annotated[str, Field(max_length=317, pattern=LABEL_KEY)]
LabelValue = Annotated[str, Field(max_length=63, pattern=f"^({LABEL_WORD})?$")]
Quantity = Annotated[int, Field(ge=0, strict=True)] | Annotated[str, Field(pattern=_QUANTITY)]


def cel(*rules: tuple[str, str]) -> ConfigDict:
    """The API server's copy of a model's validator, as (rule, message) pairs."""
    validations: list[Any] = [{"rule": rule, "message": message} for rule, message in rules]
    return ConfigDict(json_schema_extra={"x-kubernetes-validations": validations})


_VALUES = "In and NotIn need values; Exists and DoesNotExist take none"


class LabelExpression(ApiModel):
    """A condition on one label."""

    model_config = cel(
        ("(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)", _VALUES)
    )

    key: LabelKey
    """The label's key."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label is tested."""
    values: list[LabelValue] | None = Field(None, max_length=256)
    """The values for In and NotIn."""

    @model_validator(mode="after")
    def _values_suit_operator(self) -> Self:
        if (self.operator in ("In", "NotIn")) != bool(self.values):
            raise ValueError(_VALUES)
        return self


class LabelSelector(ApiModel):
    """Conditions on labels, all of which must hold."""

    match_labels: dict[str, LabelValue] | None = Field(None, max_length=64)
    """Labels that must be present with these values."""
    match_expressions: list[LabelExpression] | None = Field(None, max_length=64)
    """Further conditions."""


_KEY = "a toleration with no key needs the operator Exists"
_VALUE = "the operator Exists takes no value"
_SECONDS = "tolerationSeconds needs the effect NoExecute"


class Toleration(ApiModel):
    """A toleration, as in a pod's spec."""

    model_config = cel(
        ("has(self.key) || self.operator == 'Exists'", _KEY),
        ("self.operator != 'Exists' || !has(self.value) || self.value == ''", _VALUE),
        ("!has(self.tolerationSeconds) || (has(self.effect) && self.effect == 'NoExecute')", _SECONDS),
    )

    key: LabelKey | None = None
    """The taint's key. Unset: every key."""
    operator: Literal["Equal", "Exists"] = "Equal"
    """Whether the taint must have the value, or may have any."""
    value: LabelValue | None = None
    """The taint's value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The taint's effect. Unset: every effect."""
    toleration_seconds: int | None = Field(None, ge=0)
    """How long a pod stays after a NoExecute taint appears. Unset: for ever."""

    @model_validator(mode="after")
    def _is_one_that_a_pod_may_have(self) -> Self:
        if self.key is None and self.operator != "Exists":
            raise ValueError(_KEY)
        if self.operator == "Exists" and self.value:
            raise ValueError(_VALUE)
        if self.toleration_seconds is not None and self.effect != "NoExecute":
            raise ValueError(_SECONDS)
        return self


class Condition(ApiModel):
    """One aspect of an object's state."""

    type: str
    """The aspect."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """Why, in one word for programs."""
    message: str
    """Why, for people."""
    observed_generation: int | None = None
    """The generation of the object that was judged."""
    last_transition_time: str = Field(json_schema_extra={"format": "date-time"})
    """When the status last changed."""
