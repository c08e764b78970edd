class CronPresets:
    EVERY_MINUTE = "* * * * *"
    EVERY_5_MINUTES = "*/5 * * * *"
    EVERY_HOUR = "0 * * * *"
    EVERY_DAY_AT_MIDNIGHT = "0 0 * * *"
    DAILY_AT_MIDNIGHT = EVERY_DAY_AT_MIDNIGHT
    EVERY_WEEK_ON_MONDAY = "0 0 * * 1"
    EVERY_MONTH = "0 0 1 * *"
    WORKDAY_MORNING = "0 9 * * 1-5"
    WEEKEND_AFTERNOON = "0 14 * * 0,6"
