import sys

from brainalign.cli.main import main

sys.exit(main())
