"""Always-on services: exactly one copy of each always-on scheduler, across all supervisors.

    supervisor  takes the services that no live lease holds
      └─ managed    one service: when to start, stop and restart it
           └─ process   one run of it, in a runner that the fork server kills if the lease runs out

Another supervisor takes a service only once its holder's lease is gone, and by then the old process is dead.
"""
