"""Init container of a shard pod: downloads the datasets named as arguments, unless the image has them."""

import sys

from taugrid.data.catalog import find_dataset
from taugrid.util.errors import EXIT_INCOMPLETE
from taugrid.util.terminal import print_status
from taugrid_domains.kit.inputs import BadInput

if __name__ == "__main__":
    try:
        for name in sys.argv[1:]:
            find_dataset(name)
    except BadInput as error:
        print_status(f"error: {error}")
        sys.exit(EXIT_INCOMPLETE)
