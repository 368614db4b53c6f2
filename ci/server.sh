# shellcheck shell=bash
# Runs one `filbert serve` in the background for a script. Source it after common.sh.

# free_ports PREFERRED...: prints each port, or a free one in its place if it is 0 or taken.
free_ports() {
  python3 - "$@" << 'EOF'
import socket, sys

held = []
for port in sys.argv[1:]:
    try:
        held.append(socket.create_server(("127.0.0.1", int(port))))
    except OSError:
        held.append(socket.create_server(("127.0.0.1", 0)))
print(*(listener.getsockname()[1] for listener in held))
EOF
}

# start_server FILBERT REPOSITORY LOG HTTP_PORT GRPC_PORT METRICS_PORT: returns once every model is ready.
# Sets SERVER_PID, SERVER_URL and SERVER_GRPC.
start_server() {
  local log=$3 deadline=$((SECONDS + 300)) http grpc metrics
  read -r http grpc metrics < <(free_ports "${@:4}")
  "$1" serve "$2" --http-port="$http" --grpc-port="$grpc" --metrics-port="$metrics" > "$log" 2>&1 &
  SERVER_PID=$! SERVER_URL=http://127.0.0.1:$http
  # shellcheck disable=SC2034 # For the script that sources this.
  SERVER_GRPC=127.0.0.1:$grpc
  until ask_server /v2/health/ready 2> /dev/null; do
    if ! kill -0 "$SERVER_PID" 2> /dev/null || ((SECONDS > deadline)); then
      tail -n 20 "$log" >&2
      die "the server did not become ready; its log is $log"
    fi
    sleep 0.2
  done
}

# ask_server PATH CURL_FLAGS...
ask_server() {
  curl --silent --show-error --fail --noproxy '*' --max-time 30 "$SERVER_URL$1" "${@:2}"
}

# Stops the server, if there is one, and returns its exit status.
stop_server() {
  local pid=${SERVER_PID:-}
  SERVER_PID=''
  [[ -n $pid ]] || return 0
  kill -TERM "$pid" 2> /dev/null || return 0
  wait "$pid"
}

# example_request PYTHON NAME: the body of a request for the first row of that example's data.
example_request() {
  PYTHONPATH=$ROOT "$1" -P -m qa.examples.request "$2"
}

# check_example_answer PYTHON NAME ANSWER: fails unless the training library gives that answer too.
check_example_answer() {
  PYTHONPATH=$ROOT "$1" -P -m qa.examples.request "$2" --check "$3"
}
