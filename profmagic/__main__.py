import sys

from profmagic._cli import main

sys.exit(main())
