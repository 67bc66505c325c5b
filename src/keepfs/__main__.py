from keepfs.cli import main

raise SystemExit(main())
