"""`python -m tta_bench`"""

from .cli.app import main

main()
