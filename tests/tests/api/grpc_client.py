"""Calls an agent with grpcio, through stubs made from the .proto file, and prints what it finds."""

import sys

import grpc

messages, services = grpc.protos_and_services("kproxy/v1/agent.proto")


def connect(socket):
    return services.AgentServiceStub(grpc.insecure_channel(f"unix://{socket}"))


control, read_only = map(connect, sys.argv[1:])

# New deadlines churn the header table, which the two sides must go on agreeing about.
for seconds in range(100, 400):
    status = read_only.GetStatus(messages.GetStatusRequest(), timeout=seconds).status
print(status.node, messages.Mode.Name(status.mode), status.kube_proxy.last_sync_at.ToJsonString())

try:
    read_only.Restart(messages.RestartRequest())
except grpc.RpcError as error:
    print(error.code().name)

stream = read_only.WatchStatus(messages.WatchStatusRequest())
print(next(stream).status.kube_proxy.restarts)
print(control.Restart(messages.RestartRequest()).status.kube_proxy.restarts)
print(next(stream).status.kube_proxy.restarts)
stream.cancel()
