# Kafka and a pool of two writers that share a volume:
#   docker compose -f deploy/compose.yaml up --build
# From the host, Kafka is 127.0.0.1:9092 and the writers' pages are on ports 8081 and 8082.
# This adds a run of ten minutes, in which both writers share the ad00 frames that you send to the topic camera:
#   docker compose -f deploy/compose.yaml --profile sharded-run up --build
name: nxwriter

x-writer: &writer
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  command:
    - serve
    - --brokers=kafka:19092
    - --command-status-topic=nxwriter_commands
    - --job-pool-topic=nxwriter_jobs
    - --hdf-output-prefix=/data
    - --http=0.0.0.0:8080
  depends_on:
    topics:
      condition: service_completed_successfully
  volumes:
    - files:/data
  restart: always
  stop_grace_period: 2m
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  kafka:
    image: &kafka-image apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    volumes:
      - kafka:/var/lib/kafka/data
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_HEAP_OPTS: -Xms256m -Xmx3g
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_MESSAGE_MAX_BYTES: 1073741824
      KAFKA_SOCKET_REQUEST_MAX_BYTES: 1074790400
      KAFKA_LOG_CLEANER_BACKOFF_MS: 200
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: KAFKA_HEAP_OPTS=-Xmx256m /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --list
      interval: 10s
      timeout: 30s
      retries: 12

  # The pool's topic needs a partition for each writer.
  topics:
    image: *kafka-image
    depends_on:
      kafka:
        condition: service_healthy
    entrypoint: [sh, -ec]
    command:
      - |
        create() {
          /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 \
            --create --if-not-exists --topic "$$1" --partitions "$$2"
        }
        create nxwriter_commands 1
        create nxwriter_commands_status 1
        create nxwriter_jobs 2
        create camera 2

  writer-1:
    <<: *writer
    hostname: writer-1
    ports: ["127.0.0.1:8081:8080"]

  writer-2:
    <<: *writer
    hostname: writer-2
    ports: ["127.0.0.1:8082:8080"]

  sharded-run:
    profiles: [sharded-run]
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    depends_on: [writer-1, writer-2]
    restart: on-failure:5 # until a writer answers
    configs: [camera.json]
    command:
      - start
      - /camera.json
      - --brokers=kafka:19092
      - --command-status-topic=nxwriter_commands
      - --job-pool-topic=nxwriter_jobs
      - --job-id=sharded-run
      - --file-name=sharded-run.nxs
      - --shards=2
      - --max-data-file-size=2GiB
      - --to=+10m
      - --wait

configs:
  camera.json:
    content: |
      {"children": [{"type": "group", "name": "entry", "attributes": {"NX_class": "NXentry"}, "children": [
        {"type": "group", "name": "camera", "children": [{"module": "ad00", "config": {"topic": "camera", "source": "camera"}}]}]}]}

volumes:
  kafka:
  files:
