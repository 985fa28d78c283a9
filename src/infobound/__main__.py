from infobound.cli import run

run()
