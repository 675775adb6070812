// Has the kernel report changes to local files, which is cheaper than asking about each again.
#pragma once

#include <sys/stat.h>

#include <mutex>
#include <string>
#include <unordered_map>

namespace fastload {

class Notifications {
 public:
  Notifications() = default;
  Notifications(const Notifications&) = delete;
  ~Notifications();

  // Whether a later change to the file will be counted, unless it is or has another link.
  bool watch(const std::string& path);
  // It grows with any change to a watched file, or to another in its folder.
  int64_t changes();
  // Also counts a change if a folder's path leads elsewhere now, which the kernel does not report.
  void check_folders();

 private:
  struct Folder {
    bool is_watched = false;
    dev_t device = 0;
    ino_t inode = 0;
  };

  Folder watch_folder(const std::string& name);
  void start_over();

  std::mutex mutex_;
  std::unordered_map<std::string, Folder> folders_;
  bool is_remote_ = false;
  int descriptor_ = -1;
  int64_t changes_ = 0, watches_left_ = 0;
};

}  // namespace fastload
