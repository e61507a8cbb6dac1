from hipkiln.cli import main

main(prog_name="hipkiln")
