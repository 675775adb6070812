// A preloaded library that makes $SLOW_FOLDER answer like network storage. Linux, glibc 2.33+.
//
// An open, a stat by name and the first read after an open each sleep for one round trip. As with a
// client's caches, a stat is free if the file was opened or examined lately, and a read is free if
// it was read lately. Bandwidth is unlimited. Reads through mmap or stdio are not seen.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

enum { kOpen, kStat, kRead, kSlots = 1 << 21, kDescriptors = 1 << 16 };

// Forked children share it. slow_folder.py describes the fields.
struct {
  long latency_us, remember_us, forget_until_us, inode_offset, made_up_seconds;
  long calls[3], trips, main_trips, most_at_once, at_once;
  long met_us[2][kSlots];
}* slow_folder;

static const char* folder;
static pid_t main_thread;
static unsigned long keys[kDescriptors];  // A hash of the path, or 0 outside the folder.
static char is_unread[kDescriptors];

#define REAL(name)                                                       \
  ({                                                                     \
    static void* real;                                                   \
    (__typeof__(&name))(real ? real : (real = dlsym(RTLD_NEXT, #name))); \
  })

__attribute__((constructor)) static void start(void) {
  slow_folder =
      mmap(0, sizeof *slow_folder, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  folder = getenv("SLOW_FOLDER");
  main_thread = gettid();
}

static long now_us(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

static unsigned long key_at(int fd) { return fd >= 0 && fd < kDescriptors ? keys[fd] : 0; }

static unsigned long key_of(int base, const char* path) {
  if (!folder) return 0;
  unsigned long key = *path == '/' ? !strncmp(path, folder, strlen(folder)) : key_at(base);
  for (; key && *path; ++path) key = *path == '/' ? key : (key ^ *path) * 1099511628211;
  return key;
}

static void wait_for(int call, unsigned long key) {
  if (!key) return;
  long* met = &slow_folder->met_us[call == kRead][(key >> 20) % kSlots];
  __sync_add_and_fetch(&slow_folder->calls[call], 1);
  const int is_cached =
      *met > slow_folder->forget_until_us && now_us() - *met < slow_folder->remember_us;
  if (call != kOpen && is_cached) return;
  __sync_add_and_fetch(&slow_folder->trips, 1);
  slow_folder->main_trips += gettid() == main_thread;
  const long at_once = __sync_add_and_fetch(&slow_folder->at_once, 1);
  if (at_once > slow_folder->most_at_once) slow_folder->most_at_once = at_once;
  if (slow_folder->latency_us) usleep(slow_folder->latency_us);
  __sync_sub_and_fetch(&slow_folder->at_once, 1);
  *met = now_us();
}

static int open_slowly(int base, const char* path, int flags, int mode) {
  const unsigned long key = key_of(base, path);
  if (!(flags & O_DIRECTORY)) wait_for(kOpen, key);
  const int fd = REAL(openat)(base, path, flags, mode);
  if (fd >= 0 && fd < kDescriptors) keys[fd] = key, is_unread[fd] = 1;
  return fd;
}

static int stat_slowly(int base, const char* path, void* status, int flags) {
  const unsigned long key = key_of(base, path);
  if (*path) wait_for(kStat, key);
  const int result = REAL(fstatat)(base, path, status, flags);
  struct stat* found = status;
  if (result || !key) return result;
  found->st_ino += slow_folder->inode_offset;
  if (slow_folder->made_up_seconds) {
    found->st_mtim = found->st_ctim = (struct timespec){slow_folder->made_up_seconds, 0};
  }
  return result;
}

static void before_read(int fd) {
  if (!key_at(fd) || !is_unread[fd]) return;
  is_unread[fd] = 0;
  wait_for(kRead, keys[fd]);
}

#define MODE                      \
  ({                              \
    va_list rest;                 \
    va_start(rest, flags);        \
    int mode = va_arg(rest, int); \
    va_end(rest);                 \
    mode;                         \
  })

// Each function also exists with the suffix 64.
#define WRAP(suffix)                                                                        \
  int open##suffix(const char* path, int flags, ...) {                                      \
    return open_slowly(AT_FDCWD, path, flags, MODE);                                        \
  }                                                                                         \
  int openat##suffix(int base, const char* path, int flags, ...) {                          \
    return open_slowly(base, path, flags, MODE);                                            \
  }                                                                                         \
  int stat##suffix(const char* path, struct stat##suffix* status) {                         \
    return stat_slowly(AT_FDCWD, path, status, 0);                                          \
  }                                                                                         \
  int fstat##suffix(int fd, struct stat##suffix* status) {                                  \
    return stat_slowly(fd, "", status, AT_EMPTY_PATH);                                      \
  }                                                                                         \
  int fstatat##suffix(int base, const char* path, struct stat##suffix* status, int flags) { \
    return stat_slowly(base, path, status, flags);                                          \
  }                                                                                         \
  ssize_t pread##suffix(int fd, void* out, size_t count, off_t offset) {                    \
    before_read(fd);                                                                        \
    return REAL(pread)(fd, out, count, offset);                                             \
  }
WRAP()
WRAP(64)

// Nothing in the folder is on a local disk.
int statfs(const char* path, struct statfs* system) {
  const int result = REAL(statfs)(path, system);
  if (!result && key_of(AT_FDCWD, path)) system->f_type = 0;
  return result;
}

int statfs64(const char* path, struct statfs64* system) { return statfs(path, (void*)system); }

ssize_t read(int fd, void* out, size_t count) {
  before_read(fd);
  return REAL(read)(fd, out, count);
}

int close(int fd) {
  if (key_at(fd)) keys[fd] = 0;
  return REAL(close)(fd);
}
