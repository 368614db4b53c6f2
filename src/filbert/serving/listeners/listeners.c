// Preloaded into Triton, whose SageMaker and Vertex AI endpoints have no flag for their address and bind to 0.0.0.0.
// Such a bind takes over a socket that `filbert serve` has opened on its --host instead.
//
// FILBERT_LISTENERS lists a port and an inherited descriptor for each, as in "8080 5 8081 6".
#define _GNU_SOURCE
#include <fcntl.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int listener_for(int wanted) {
  const char *list = getenv("FILBERT_LISTENERS");
  for (int port, listener, used; list && sscanf(list, "%d %d%n", &port, &listener, &used) == 2; list += used) {
    if (port == wanted) return listener;
  }
  return -1;
}

// Under another name in C, since glibc declares `bind` with a union of address types.
__attribute__((visibility("default"))) int bind_or_take_over(int, const struct sockaddr_in *, socklen_t) __asm__("bind");

int bind_or_take_over(int socket, const struct sockaddr_in *address, socklen_t size) {
  int is_everywhere = size >= sizeof *address && address->sin_family == AF_INET && !address->sin_addr.s_addr;
  int listener = is_everywhere ? listener_for(ntohs(address->sin_port)) : -1;
  if (listener < 0) return (int)syscall(SYS_bind, socket, address, size);
  if (fcntl(listener, F_SETFL, fcntl(socket, F_GETFL)) || dup3(listener, socket, O_CLOEXEC) < 0) return -1;
  return close(listener);
}
