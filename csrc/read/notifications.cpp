#include "read/notifications.h"

#include <unistd.h>

#ifdef __linux__
#include <sys/inotify.h>
#include <sys/vfs.h>

#include <algorithm>
#include <fstream>
#endif

namespace fastload {

Notifications::~Notifications() { start_over(); }

void Notifications::start_over() {
  if (descriptor_ >= 0) close(descriptor_);
  descriptor_ = -1;
  folders_.clear();
  ++changes_;
}

void Notifications::check_folders() {
  const std::lock_guard lock(mutex_);
  for (const auto& [name, folder] : folders_) {
    struct stat now;
    if (!folder.is_watched) continue;
    if (stat(name.c_str(), &now) || now.st_dev != folder.device || now.st_ino != folder.inode) {
      return start_over();
    }
  }
}

#ifdef __linux__

namespace {

constexpr uint32_t kOfAFile = IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE;
constexpr uint32_t kOfAFolder = kOfAFile | IN_MOVE | IN_DELETE | IN_MOVE_SELF | IN_DELETE_SELF;
// ext4, XFS, Btrfs, tmpfs, F2FS, ZFS and overlayfs. Only this kernel changes their files.
constexpr uint32_t kLocal[] = {0xef53,     0x58465342, 0x9123683e, 0x01021994,
                               0xf2f52010, 0x2fc12fc1, 0x794c7630};

// The rest is for the user's other loaders and programs.
int64_t affordable_watches() {
  int64_t limit = 0;
  std::ifstream("/proc/sys/fs/inotify/max_user_watches") >> limit;
  return limit / 16;
}

}  // namespace

Notifications::Folder Notifications::watch_folder(const std::string& name) {
  struct statfs system;
  struct stat status;
  if (statfs(name.c_str(), &system) || !std::count(kLocal, std::end(kLocal), system.f_type)) {
    return is_remote_ = true, Folder{};  // Asking about each folder would take a round trip.
  }
  if (descriptor_ < 0) {
    descriptor_ = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    watches_left_ = affordable_watches();
  }
  // The files may have taken the first half of the watches, and the folders get the second.
  if (--watches_left_ < -affordable_watches() || stat(name.c_str(), &status)) return {};
  return {inotify_add_watch(descriptor_, name.c_str(), kOfAFolder) >= 0, status.st_dev,
          status.st_ino};
}

bool Notifications::watch(const std::string& path) {
  const std::string name = path.substr(0, path.rfind('/') + 1);
  const std::lock_guard lock(mutex_);
  if (is_remote_) return false;
  const auto [entry, is_new] = folders_.try_emplace(name);
  if (is_new) entry->second = watch_folder(name);
  // Only a watch on the file itself also hears of a hard link that is made later.
  if (entry->second.is_watched && watches_left_ > 0) {
    --watches_left_;
    inotify_add_watch(descriptor_, path.c_str(), kOfAFile);
  }
  return entry->second.is_watched;
}

int64_t Notifications::changes() {
  const std::lock_guard lock(mutex_);
  alignas(inotify_event) char events[4096];
  ssize_t length;
  while (descriptor_ >= 0 && (length = read(descriptor_, events, sizeof events)) > 0) {
    ++changes_;
    for (const char* at = events; at < events + length;) {
      const auto* event = reinterpret_cast<const inotify_event*>(at);
      // A new folder of the same name may get the same inode.
      if (event->mask & (IN_MOVE_SELF | IN_DELETE_SELF | IN_UNMOUNT | IN_Q_OVERFLOW))
        folders_.clear();
      at += sizeof *event + event->len;
    }
  }
  return changes_;
}

#else

bool Notifications::watch(const std::string&) { return false; }
int64_t Notifications::changes() { return changes_; }

#endif

}  // namespace fastload
