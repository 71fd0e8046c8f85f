#!/usr/bin/env bash
# Runs Apache Pulsar on loopback for tests, from its Maven artifacts.
set -euo pipefail
scripts=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=scripts/lib.sh
source "$scripts/lib.sh"

readonly version=5.0.2
readonly jars=${XDG_CACHE_HOME:-$HOME/.cache}/nxwriter/pulsar-$version

print_usage() {
	cat >&2 <<-'END'
		Usage:
		  pulsar.sh start DIR   start a broker, or the stopped one in DIR; print its URL once it serves
		  pulsar.sh kill DIR    end it with SIGKILL; what it has acknowledged stays in DIR

		DIR/env has PULSAR_URL and PULSAR_ADMIN_URL as KEY=value lines.
	END
	exit 2
}

# Maven takes the nearest version of a dependency, not the highest, so BOMs align Jackson and Netty with the broker's.
# DistributedLog serves only Pulsar Functions, and depends on a test jar that cannot be resolved.
print_pom() {
	local import="<type>pom</type><scope>import</scope>"
	cat <<-END
		<project xmlns="http://maven.apache.org/POM/4.0.0">
		  <modelVersion>4.0.0</modelVersion>
		  <groupId>nxwriter</groupId><artifactId>test-pulsar</artifactId><version>1</version>
		  <dependencyManagement><dependencies>
		    <dependency><groupId>com.fasterxml.jackson</groupId><artifactId>jackson-bom</artifactId><version>2.21.9</version>$import</dependency>
		    <dependency><groupId>io.netty</groupId><artifactId>netty-bom</artifactId><version>4.2.22.Final</version>$import</dependency>
		  </dependencies></dependencyManagement>
		  <dependencies><dependency>
		    <groupId>org.apache.pulsar</groupId><artifactId>pulsar-broker</artifactId><version>$version</version>
		    <exclusions><exclusion><groupId>org.apache.distributedlog</groupId><artifactId>*</artifactId></exclusion></exclusions>
		  </dependency></dependencies>
		</project>
	END
}

fetch_jars() {
	[[ -d $jars/libs ]] && return
	"$scripts/need.sh" maven
	print_pom >"$dir/pom.xml"
	announce mvn -q -B -f "$dir/pom.xml" -DoutputDirectory="$jars/partial.$$/libs" \
		org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies
	mv "$jars/partial.$$/libs" "$jars" || [[ -d $jars/libs ]]
	rm -rf "$jars/partial.$$"
}

is_port_in_use() { (: <>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

# The ports lie below those of kafka.sh and of outgoing connections, so that they stay free over a restart.
write_config() {
	local service port
	while service=$((6000 + RANDOM % 3000)) && port=$((service + 1)) && { is_port_in_use "$service" || is_port_in_use "$port"; }; do :; done
	cat >"$dir/broker.conf" <<-END
		clusterName=standalone
		bindAddress=127.0.0.1
		advertisedAddress=127.0.0.1
		brokerServicePort=$service
		webServicePort=$port
		listeningInterface=$([[ $(uname) == Darwin ]] && echo lo0 || echo lo)
		allowLoopback=true
		managedLedgerDefaultEnsembleSize=1
		managedLedgerDefaultWriteQuorum=1
		managedLedgerDefaultAckQuorum=1
		defaultRetentionTimeInMinutes=-1
		defaultRetentionSizeInMB=-1
		brokerDeleteInactiveTopicsEnabled=false
		brokerDeduplicationEnabled=true
		diskUsageThreshold=0.999
		diskUsageWarnThreshold=0.998
	END
	printf '%s\n' "PULSAR_URL=pulsar://127.0.0.1:$service" "PULSAR_ADMIN_URL=http://127.0.0.1:$port" >"$dir/env"
}

is_running() { [[ -f $dir/pid && $(ps -ww -o args= -p "$(<"$dir/pid")") == *"$dir/broker.conf"* ]]; }

is_serving() {
	python3 -c 'import sys, urllib.request as u; u.build_opener(u.ProxyHandler({})).open(sys.argv[1], timeout=5)' \
		"$PULSAR_ADMIN_URL/admin/v2/namespaces/public/default" 2>/dev/null
}

start_broker() {
	local package opens=() deadline=$((SECONDS + 300))
	for package in java.base/{java.io,java.nio,java.util.zip,sun.net,sun.nio.ch} java.management/sun.management; do
		opens+=(--add-opens "$package=ALL-UNNAMED")
	done
	nohup java -cp "$jars/libs/*" -Xmx512m -XX:MaxDirectMemorySize=512m -XX:TieredStopAtLevel=1 -XX:-UsePerfData \
		-Djava.net.preferIPv4Stack=true "${opens[@]}" org.apache.pulsar.PulsarStandaloneStarter \
		--config "$dir/broker.conf" --metadata-dir "$dir/metadata" --bookkeeper-dir "$dir/bookkeeper" \
		--no-functions-worker --no-stream-storage </dev/null >>"$dir/broker.log" 2>&1 &
	echo $! >"$dir/pid"
	until sleep 0.5 && is_serving; do
		if ! is_running || ((SECONDS > deadline)); then
			kill_broker
			die "the broker did not start:"$'\n'"$(tail -n 30 "$dir/broker.log")"
		fi
	done
}

kill_broker() {
	while is_running; do
		kill -KILL "$(<"$dir/pid")" 2>/dev/null || true
		sleep 0.1
	done
}

(($# == 2)) || print_usage
case $1 in
start)
	mkdir -p "$2" && dir=$(cd "$2" && pwd -P)
	[[ -f $dir/env ]] || write_config
	# shellcheck source=/dev/null
	source "$dir/env"
	"$scripts/need.sh" java python
	fetch_jars
	is_running || start_broker
	echo "$PULSAR_URL"
	;;
kill)
	dir=$(cd "$2" && pwd -P)
	kill_broker
	;;
*) print_usage ;;
esac
