# Prometheus alert rules for rdmatap. docs/monitoring.md says what to do for each.
# They need a scrape at least every minute.
groups:
  - name: rdmatap
    rules:
      # A target is rdmatap's by its job's name, or because it was within a day.
      - alert: RdmatapDaemonDown
        expr: |
          up == 0
          and on (job, instance) (up{job=~".*rdmatap.*"} or last_over_time(rdmatap_up[1d]))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "rdmatap on {{ $labels.instance }} does not answer"

      - alert: RdmatapDaemonRestarting
        expr: changes(process_start_time_seconds[30m]) > 3 and on (job, instance) last_over_time(rdmatap_up[30m])
        labels: {severity: warning}
        annotations:
          summary: "rdmatap on {{ $labels.instance }} keeps restarting"

      - alert: RdmatapConfigNotApplied
        expr: rdmatap_config_applied == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "the NICs on {{ $labels.instance }} are not as their file declares"

      - alert: RdmatapNICStopped
        expr: rdmatap_state{state="stopped"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.instance }} is stored and does not run"

      # This is one series for all three states, so a change among them does not restart the wait.
      - alert: RdmatapNICNotUp
        expr: sum without (state) (rdmatap_state{state=~"no-device|no-carrier|down"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.instance }} is not up on {{ $labels.parent }}"

      # The guard's drops count as one problem, and have their own alert.
      - alert: RdmatapNICHasProblems
        expr: |
          rdmatap_problems > 0
          and on (job, instance, name) rdmatap_state{state="up"} == 1
          unless on (job, instance, name) (
            rdmatap_problems == 1
            and on (job, instance, name) rate(rdmatap_transmit_dropped_frames_total{reason=~"spoofed_source|spoofed_address|tagged|link_local|router|dhcp_server|malformed"}[5m]) > 0
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.instance }} does not do all that is asked of it"

      - alert: RdmatapWorkerSaturated
        expr: rate(rdmatap_worker_busy_seconds_total[5m]) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "worker {{ $labels.worker }} on {{ $labels.instance }} is {{ $value | humanizePercentage }} busy"

      # --max-rate-in leaves a flood for the card to drop, on purpose.
      - alert: RdmatapRingOverflow
        expr: |
          rate(rdmatap_out_of_buffer_frames_total[5m]) > 0.001 * sum without (queue) (rate(rdmatap_receive_frames_total[5m]))
          unless on (job, instance, name) rate(rdmatap_held_back_seconds_total{direction="in"}[5m]) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "the card drops frames at the full receive ring of {{ $labels.name }} on {{ $labels.instance }}"

      # On a card without flow counters only the port's count tells.
      - alert: RdmatapPortRingOverflow
        expr: |
          rate(rdmatap_port_out_of_buffer_frames_total[5m]) > 10
          and on (job, instance, parent) (rdmatap_info unless on (job, instance, name) rdmatap_out_of_buffer_frames_total)
          unless on (job, instance, parent) (
            rdmatap_info and on (job, instance, name) rate(rdmatap_held_back_seconds_total{direction="in"}[5m]) > 0.01
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "the card drops frames at full receive rings of {{ $labels.parent }} on {{ $labels.instance }}"

      # --max-rate-out leaves a flood for the TAP to drop.
      - alert: RdmatapTAPOverflow
        expr: |
          rate(rdmatap_tap_dropped_frames_total[5m]) > 0.01 * sum without (queue) (rate(rdmatap_transmit_frames_total[5m]))
          and on (job, instance, name) rdmatap_state{state="up"} == 1
          unless on (job, instance, name) rate(rdmatap_held_back_seconds_total{direction="out"}[5m]) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "the kernel drops frames that {{ $labels.name }} on {{ $labels.instance }} sends"

      # One or two are a reset of the card, or a larger MTU.
      - alert: RdmatapRecoveringOften
        expr: sum without (kind) (increase(rdmatap_recoveries_total[30m])) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.instance }} keeps recovering from faults"

      - alert: RdmatapHeldBackByLimit
        expr: rate(rdmatap_held_back_seconds_total[5m]) > 0.5
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.instance }} is at its --max-rate-{{ $labels.direction }}"

      - alert: RdmatapGuardDropping
        expr: sum without (queue) (rate(rdmatap_transmit_dropped_frames_total{reason=~"spoofed_source|spoofed_address|tagged|link_local|router|dhcp_server|malformed"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "the guard drops what {{ $labels.name }} on {{ $labels.instance }} sends, as {{ $labels.reason }}"

      # rate_limit, returned, private and a received tagged are normal. tap_down and ring_reset have other alerts.
      - alert: RdmatapDroppingFrames
        expr: |
          sum without (queue) (rate(rdmatap_receive_dropped_frames_total{reason=~"too_long|runt|own_frame|tap_error|shed|no_buffer"}[5m])) > 0.1
          or sum without (queue) (rate(rdmatap_transmit_dropped_frames_total{reason=~"too_long|runt|bad_offload|loop"}[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.instance }} drops frames as {{ $labels.reason }}"

      - alert: RdmatapLosingLogLines
        expr: increase(rdmatap_lost_log_lines_total[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: "nobody reads the log of rdmatap on {{ $labels.instance }}"
