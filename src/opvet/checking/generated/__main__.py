from opvet.checking.generated.host import main

main()
