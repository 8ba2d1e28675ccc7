from gpnas.cli import main

raise SystemExit(main())
