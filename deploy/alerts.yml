# Prometheus alert rules for nxwriter. They expect a scrape job named nxwriter.
groups:
  - name: nxwriter
    rules:
      - alert: NxwriterDown
        expr: up{job="nxwriter"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: Look at the service's log. What it misses stays in Kafka only as long as the topics' retention.

      - alert: NxwriterNotReady
        expr: nxwriter_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot take commands"
          description: Its /readyz gives the reason.

      - alert: NxwriterJobFailed
        # The second term catches a job that failed before the first scrape.
        expr: >-
          increase(nxwriter_jobs_failed_total[15m]) > 0
          or (nxwriter_jobs_failed_total > 0 and nxwriter_uptime_seconds < 900)
        labels: {severity: critical}
        annotations:
          summary: "A file written by {{ $labels.instance }} may lack data"
          description: The status page gives the reason. Write the window again with nxwriter write while Kafka still has it.

      - alert: NxwriterKafkaUnreachable
        expr: max by (instance, job_id) (nxwriter_topic_unreachable) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Job {{ $labels.job_id }} cannot reach Kafka"
          description: The job waits, and its lag is unknown. Producers lose what they cannot deliver within their own timeout.

      - alert: NxwriterStreamStalled
        expr: nxwriter_job_streams{condition="stalled"} > 0
        for: 15s
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} streams of job {{ $labels.job_id }} have stopped in mid-run"
          description: The status page and nxwriter status name them. Check the devices while the run can still be saved.

      - alert: NxwriterStartsWaiting
        expr: nxwriter_starts_waiting > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} start commands wait for a free writer"
          description: They keep their start times. Add a writer or raise --max-jobs before Kafka's retention removes their data.

      - alert: NxwriterFileSuperseded
        expr: increase(nxwriter_revisions_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Late data has superseded a file written by {{ $labels.instance }}"
          description: Use the revision, which the status page lists, and find out why the producer was late.

      - alert: NxwriterHandoverFailing
        expr: increase(nxwriter_handover_failures_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot move a finished run, or its --on-finished program fails"
          description: The log and nxwriter status give the reason. The run itself is unharmed.

      - alert: NxwriterLagging
        # A replay also has a backlog of old messages, but gains on the clock.
        expr: >-
          nxwriter_topic_lag_messages > 0
          and nxwriter_topic_latency_seconds > 60
          and delta(nxwriter_topic_latency_seconds[5m]) >= 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_id }} is over a minute behind on {{ $labels.topic }} and is not catching up"
          description: "{{ $value }} messages wait. Check the disk's speed, the network and the use of compression."

      - alert: NxwriterDiskLow
        expr: nxwriter_disk_free_bytes / nxwriter_disk_size_bytes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its disk free"
          description: Move finished files off the output directory's file system.

      - alert: NxwriterDiskFilling
        expr: predict_linear(nxwriter_disk_free_bytes[15m], 3600) < 0 and nxwriter_jobs_running > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "At this rate {{ $labels.instance }} fills its disk within an hour"
          description: Running jobs fail when it is full. Free space, or stop them.
