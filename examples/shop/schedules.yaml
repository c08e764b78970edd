workers:
  - name: count customers
    handler: count-customers
  - name: restock
    task: orders.tasks.restock

schedulers:
  - name: count customers
    worker: count customers
    schedule: "@every 1m"
  - name: restock tea
    worker: restock
    schedule: "0 6 * * MON-FRI"
    params: {item: tea}
