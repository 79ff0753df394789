// Preloaded, it changes a byte in the middle of whatever large piece a socket delivers.

#include <dlfcn.h>
#include <sys/socket.h>

extern "C" [[gnu::visibility("default")]] ssize_t recv(int fd, void* buf, size_t n, int flags) {
  static const auto kReal = reinterpret_cast<decltype(&recv)>(dlsym(RTLD_NEXT, "recv"));
  const ssize_t received = kReal(fd, buf, n, flags);
  // Larger than the doctors' own messages.
  if (received >= 4000) static_cast<char*>(buf)[received / 2] ^= 1;
  return received;
}
