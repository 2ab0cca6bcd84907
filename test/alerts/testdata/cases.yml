# For `promtool test rules`. Each group lists all alerts that fire at a time, so every other series is a quiet case.
rule_files: [../../../packaging/alerts.yml]
evaluation_interval: 1m
tests:
  - name: daemons
    interval: 1m
    input_series:
      - {series: 'up{job="rdmatap", instance="never-seen"}', values: 0x40}
      - {series: 'up{job="pods", instance="died"}', values: 1x4 0x35}
      - {series: 'rdmatap_up{job="pods", instance="died"}', values: 1x4 stale}
      - {series: 'up{job="pods", instance="stranger"}', values: 0x40}
      - {series: 'process_start_time_seconds{job="pods", instance="stranger"}', values: 0+60x40}
      - {series: 'up{job="rdmatap", instance="upgraded"}', values: 1x18 0 0 1x20}
      - {series: 'rdmatap_up{job="rdmatap", instance="upgraded"}', values: 1x40}
      - {series: 'process_start_time_seconds{job="rdmatap", instance="upgraded"}', values: 0x10 600x30}
      - {series: 'rdmatap_config_applied{job="rdmatap", instance="upgraded"}', values: 0x17 1 0 0 1x20}
      - {series: 'rdmatap_lost_log_lines_total{job="rdmatap", instance="upgraded"}', values: 0 7x40}
      - {series: 'rdmatap_up{job="rdmatap", instance="sick"}', values: 1x40}
      - {series: 'process_start_time_seconds{job="rdmatap", instance="sick"}', values: 0+60x40}
      - {series: 'rdmatap_config_applied{job="rdmatap", instance="sick"}', values: 0x40}
      - {series: 'rdmatap_lost_log_lines_total{job="rdmatap", instance="sick"}', values: 0+5x40}
      - {series: 'rdmatap_worker_busy_seconds_total{instance="sick", worker="0"}', values: 0+58x40}
      - {series: 'rdmatap_worker_busy_seconds_total{instance="loaded", worker="0"}', values: 0+48x40}
      - {series: 'rdmatap_worker_busy_seconds_total{instance="burst", worker="0"}', values: 0x12 0+60x8}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RdmatapDaemonDown", instance="never-seen"}', value: 1}
          - {labels: '{alertname="RdmatapDaemonDown", instance="died"}', value: 1}
          - {labels: '{alertname="RdmatapDaemonRestarting", instance="sick"}', value: 1}
          - {labels: '{alertname="RdmatapConfigNotApplied", instance="sick"}', value: 1}
          - {labels: '{alertname="RdmatapLosingLogLines", instance="sick"}', value: 1}
          - {labels: '{alertname="RdmatapWorkerSaturated", instance="sick"}', value: 1}
    alert_rule_test:
      - alertname: RdmatapWorkerSaturated
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: sick, worker: "0", severity: warning}
            exp_annotations: {summary: worker 0 on sick is 96.67% busy}

  - name: states
    interval: 1m
    input_series:
      - {series: 'rdmatap_state{name="waits", state="stopped"}', values: 1x20}
      - {series: 'rdmatap_state{name="waits", state="up"}', values: 0x20}
      - {series: 'rdmatap_state{name="waits", state="down"}', values: 0x20}
      - {series: 'rdmatap_state{name="restarted", state="stopped"}', values: 0x17 1 1 1}
      - {series: 'rdmatap_state{name="blip", state="no-carrier"}', values: 0x17 1 1 1}
      - {series: 'rdmatap_state{name="broken", state="no-device"}', values: 1x18 0 0}
      - {series: 'rdmatap_state{name="broken", state="no-carrier"}', values: 0x18 1 1}
      - {series: 'rdmatap_state{name="broken", state="up"}', values: 0x20}
      - {series: 'rdmatap_problems{name="broken"}', values: 1x20}
      - {series: 'rdmatap_tap_dropped_frames_total{name="broken"}', values: 0+60x20}
      - {series: 'rdmatap_transmit_frames_total{name="broken", queue="0"}', values: 0x20}
      - {series: 'rdmatap_state{name="down", state="down"}', values: 1x20}
      - {series: 'rdmatap_state{name="well", state="up"}', values: 1x20}
      - {series: 'rdmatap_problems{name="well"}', values: 0x20}
      - {series: 'rdmatap_recoveries_total{name="well", kind="reopen"}', values: 0x9 1x10}
      - {series: 'rdmatap_recoveries_total{name="well", kind="rebuild"}', values: 0x9 1x10}
      - {series: 'rdmatap_state{name="placeless", state="up"}', values: 1x20}
      - {series: 'rdmatap_problems{name="placeless"}', values: 1x20}
      - {series: 'rdmatap_state{name="forger", state="up"}', values: 1x20}
      - {series: 'rdmatap_problems{name="forger"}', values: 1x20}
      - {series: 'rdmatap_transmit_dropped_frames_total{name="forger", queue="0", reason="spoofed_source"}', values: 0+1x20}
      - {series: 'rdmatap_state{name="both", state="up"}', values: 1x20}
      - {series: 'rdmatap_problems{name="both"}', values: 2x20}
      - {series: 'rdmatap_transmit_dropped_frames_total{name="both", queue="0", reason="router"}', values: 0+1x20}
      - {series: 'rdmatap_recoveries_total{name="faulty", kind="send_reset"}', values: 0x9 2x10}
      - {series: 'rdmatap_recoveries_total{name="faulty", kind="rebuild"}', values: 0x14 1x5}
    promql_expr_test:
      - expr: count by (alertname, name) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RdmatapNICStopped", name="waits"}', value: 1}
          - {labels: '{alertname="RdmatapNICNotUp", name="broken"}', value: 1}
          - {labels: '{alertname="RdmatapNICNotUp", name="down"}', value: 1}
          - {labels: '{alertname="RdmatapNICHasProblems", name="placeless"}', value: 1}
          - {labels: '{alertname="RdmatapGuardDropping", name="forger"}', value: 1}
          - {labels: '{alertname="RdmatapNICHasProblems", name="both"}', value: 1}
          - {labels: '{alertname="RdmatapGuardDropping", name="both"}', value: 1}
          - {labels: '{alertname="RdmatapRecoveringOften", name="faulty"}', value: 1}

  - name: drops
    interval: 1m
    input_series:
      - {series: 'rdmatap_state{name="full", state="up"}', values: 1x40}
      - {series: 'rdmatap_out_of_buffer_frames_total{name="full"}', values: 0+1000x40}
      - {series: 'rdmatap_receive_frames_total{name="full", queue="0"}', values: 0+10000x40}
      - {series: 'rdmatap_tap_dropped_frames_total{name="full"}', values: 0+1000x40}
      - {series: 'rdmatap_transmit_frames_total{name="full", queue="0"}', values: 0+10000x40}
      - {series: 'rdmatap_held_back_seconds_total{name="full", direction="in"}', values: 0x40}
      - {series: 'rdmatap_state{name="fast", state="up"}', values: 1x40}
      - {series: 'rdmatap_out_of_buffer_frames_total{name="fast"}', values: 0+1500x40}
      - {series: 'rdmatap_receive_frames_total{name="fast", queue="0"}', values: 0+1000000x40}
      - {series: 'rdmatap_receive_frames_total{name="fast", queue="1"}', values: 0+1000000x40}
      - {series: 'rdmatap_tap_dropped_frames_total{name="fast"}', values: 0+1000x40}
      - {series: 'rdmatap_transmit_frames_total{name="fast", queue="0"}', values: 0+1000000x40}
      - {series: 'rdmatap_state{name="limited", state="up"}', values: 1x40}
      - {series: 'rdmatap_out_of_buffer_frames_total{name="limited"}', values: 0+1000x40}
      - {series: 'rdmatap_receive_frames_total{name="limited", queue="0"}', values: 0+10000x40}
      - {series: 'rdmatap_tap_dropped_frames_total{name="limited"}', values: 0+1000x40}
      - {series: 'rdmatap_transmit_frames_total{name="limited", queue="0"}', values: 0+10000x40}
      - {series: 'rdmatap_held_back_seconds_total{name="limited", direction="in"}', values: 0+10x40}
      - {series: 'rdmatap_held_back_seconds_total{name="limited", direction="out"}', values: 0+59x40}
      - {series: 'rdmatap_held_back_seconds_total{name="backup", direction="out"}', values: 0x20 0+60x20}
      - {series: 'rdmatap_receive_dropped_frames_total{name="normal", queue="0", reason="rate_limit"}', values: 0+1000x40}
      - {series: 'rdmatap_receive_dropped_frames_total{name="normal", queue="0", reason="returned"}', values: 0+1000x40}
      - {series: 'rdmatap_receive_dropped_frames_total{name="normal", queue="0", reason="tagged"}', values: 0+1000x40}
      - {series: 'rdmatap_transmit_dropped_frames_total{name="normal", queue="0", reason="rate_limit"}', values: 0+1000x40}
      - {series: 'rdmatap_transmit_dropped_frames_total{name="normal", queue="0", reason="private"}', values: 0+1000x40}
      - {series: 'rdmatap_transmit_dropped_frames_total{name="once", queue="0", reason="spoofed_address"}', values: 0x30 9x10}
      - {series: 'rdmatap_receive_dropped_frames_total{name="once", queue="0", reason="own_frame"}', values: 0x30 900x10}
      - {series: 'rdmatap_receive_dropped_frames_total{name="storm", queue="0", reason="shed"}', values: 0+60x40}
      - {series: 'rdmatap_transmit_dropped_frames_total{name="jumbo", queue="0", reason="too_long"}', values: 0+60x40}
      - {series: 'rdmatap_info{name="full", parent="counted"}', values: 1x40}
      - {series: 'rdmatap_port_out_of_buffer_frames_total{parent="counted"}', values: 0+1000x40}
      - {series: 'rdmatap_info{name="old", parent="uncounted"}', values: 1x40}
      - {series: 'rdmatap_port_out_of_buffer_frames_total{parent="uncounted"}', values: 0+1000x40}
      - {series: 'rdmatap_info{name="old-limited", parent="limited"}', values: 1x40}
      - {series: 'rdmatap_held_back_seconds_total{name="old-limited", direction="in"}', values: 0+10x40}
      - {series: 'rdmatap_port_out_of_buffer_frames_total{parent="limited"}', values: 0+1000x40}
    promql_expr_test:
      - expr: count by (alertname, name, parent, direction) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="RdmatapRingOverflow", name="full"}', value: 1}
          - {labels: '{alertname="RdmatapTAPOverflow", name="full"}', value: 1}
          - {labels: '{alertname="RdmatapPortRingOverflow", parent="uncounted"}', value: 1}
          - {labels: '{alertname="RdmatapHeldBackByLimit", name="limited", direction="out"}', value: 1}
          - {labels: '{alertname="RdmatapDroppingFrames", name="storm"}', value: 1}
          - {labels: '{alertname="RdmatapDroppingFrames", name="jumbo"}', value: 1}
