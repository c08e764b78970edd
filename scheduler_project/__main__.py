from scheduler_project.cli import main

main()
