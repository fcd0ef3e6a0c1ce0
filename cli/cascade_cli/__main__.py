from cascade_cli.main import main

raise SystemExit(main())
