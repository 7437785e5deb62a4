import sys

from taugrid.cli.main import main

sys.exit(main())
