"""`python -m tf_grappler_py`."""

from tf_grappler_py.cli import main

main()
