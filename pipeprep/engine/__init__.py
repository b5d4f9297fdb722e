"""Running a job: ordered parallel work, progress, locks, journals and durable writes."""
