import pytest

from muster.api import crds
from muster.api.base import ApiModel


def test_a_field_must_be_described():
    class Silent(ApiModel):
        size: int

    with pytest.raises(ValueError, match=r"Silent\.size has no docstring"):
        crds.structural_schema(Silent)
