from driftbench_assets.cli.app import main

main()
