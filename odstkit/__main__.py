import sys

from odstkit.cli import main

sys.exit(main())
