from argparse import ArgumentParser
from typing import Any

from scheduler_project import installation
from schedulers.management import base


class Command(base.Command):
    help = "Migrate and, on a first start, create the user admin with a random password. Safe to repeat."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--new-key", action="store_true", help="Make this SECRET_KEY the installation's.")
        parser.add_argument("--demo", action="store_true", help="Add sample data, reports, workers and schedulers.")

    def handle(self, *args: Any, new_key: bool, demo: bool, **options: Any) -> None:
        if password := installation.set_up(adopt_key=new_key):
            self.stdout.write(f"Created the user admin with the password: {password}")
        elif options["verbosity"]:
            self.stdout.write("onbeat is set up.")
        self.stdout.flush()
        if demo:
            from scheduler_project.demo.seed import seed

            for left_out in seed():
                self.stdout.write(left_out)
