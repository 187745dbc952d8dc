from erc_platform.cli import app

app(prog_name="erc")
