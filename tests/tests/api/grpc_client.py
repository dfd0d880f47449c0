"""Calls an agent with grpcio, through stubs made from the .proto file, and prints what it finds."""

import sys

import grpc

messages, services = grpc.protos_and_services("kproxy/v1/agent.proto")


def connect(socket):
    channel = grpc.insecure_channel(f"unix://{socket}", options=[("grpc.default_authority", "localhost")])
    return services.AgentServiceStub(channel)


control, read_only = map(connect, sys.argv[1:])

status = read_only.GetStatus(messages.GetStatusRequest()).status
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
