"""Python imports this as it starts, in a process whose wall clock is to be wrong. The steady clock stays true."""

import os
import time

import time_machine

time_machine.travel(time.time() + float(os.environ["TEST_CLOCK_ERROR"])).start()
