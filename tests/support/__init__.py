"""The test bed. It uses the standard library alone, as the demo and the guests run it too."""
