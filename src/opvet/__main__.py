from opvet.cli import main

main(prog_name="opvet")
