version: "2.4"
services:
  db:
    image: busybox:test
    command: [busybox, sleep, inf]
    stop_signal: SIGKILL
    security_opt: [seccomp=unconfined]
    mac_address: "02:00:00:00:00:db"
    networks:
      lan: {ipv4_address: 203.0.113.10}
networks:
  lan:
    driver: rdmatap
    driver_opts: {parent: mlx0.10, max_rate_out: 100mbit}
    ipam:
      config: [{subnet: 203.0.113.0/24}]
