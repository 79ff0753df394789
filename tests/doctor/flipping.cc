// For LD_PRELOAD. Flips a bit in the middle of the data from every large recv.

#include <dlfcn.h>
#include <sys/socket.h>

extern "C" [[gnu::visibility("default")]] ssize_t recv(int fd, void* buf, size_t n, int flags) {
  static const auto kReal = reinterpret_cast<decltype(&recv)>(dlsym(RTLD_NEXT, "recv"));
  const ssize_t received = kReal(fd, buf, n, flags);
  // The threshold spares the doctors' bootstrap messages, which are smaller.
  if (received >= 4000) static_cast<char*>(buf)[received / 2] ^= 1;
  return received;
}
