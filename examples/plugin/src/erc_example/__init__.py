"""An example plug-in for erc-platform."""
