"""The `muster` command, with a ledger that forgets every booking. The checker has to catch it."""

import sys
from unittest.mock import patch

from muster.capacity.ledger import Ledger
from muster.cli.main import main

if __name__ == "__main__":
    with patch.object(Ledger, "set", lambda ledger, owner, bookings: None):
        sys.exit(main())
