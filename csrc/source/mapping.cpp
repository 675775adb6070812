#include "source/mapping.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <system_error>

namespace fastload {

// The handler can take no lock, so slots are reused and never freed.
struct Mapping::Slot {
  std::atomic<uint8_t*> data{nullptr};
  std::atomic<size_t> size{0};
  std::atomic<bool> is_taken{true}, is_lost{false};
  Slot* next = nullptr;
};

namespace {

std::atomic<Mapping::Slot*> slots{nullptr};
struct sigaction displaced;

Mapping::Slot* take_slot() {
  for (Mapping::Slot* slot = slots; slot; slot = slot->next) {
    if (!slot->is_taken && !slot->is_taken.exchange(true)) return slot;
  }
  auto* slot = new Mapping::Slot;
  slot->next = slots;
  while (!slots.compare_exchange_weak(slot->next, slot)) {
  }
  return slot;
}

bool turn_to_zeros(const void* address) {
  for (Mapping::Slot* slot = slots; slot; slot = slot->next) {
    uint8_t* const data = slot->data;
    const size_t size = slot->size;
    if (!data || data != slot->data || uintptr_t(address) - uintptr_t(data) >= size) continue;
    slot->is_lost = true;
    return mmap(data, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == data;
  }
  return false;
}

void on_bus_error(int, siginfo_t* info, void*) {
  const bool is_fault = info->si_code > 0;  // Otherwise it was sent.
  if (is_fault && turn_to_zeros(info->si_addr)) return;
  // The displaced handler may have displaced this one in its turn, and then passes the signal back.
  sigaction(SIGBUS, &displaced, nullptr);
  displaced = {};
  if (!is_fault) raise(SIGBUS);  // A fault happens again by itself.
}

}  // namespace

void Mapping::guard() {
  struct sigaction action;
  if (!slots || sigaction(SIGBUS, nullptr, &action) || action.sa_sigaction == on_bus_error) return;
  displaced = action;
  action = {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGBUS, &action, nullptr);
}

Mapping::Mapping(const std::string& path, bool locks) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  struct stat status;
  void* memory = MAP_FAILED;
  if (descriptor >= 0 && !fstat(descriptor, &status)) {
    if (locks) flock(descriptor, LOCK_SH);
    memory = mmap(nullptr, status.st_size, PROT_READ, MAP_SHARED, descriptor, 0);
  }
  const int error = errno;
  if (descriptor >= 0) close(descriptor);
  if (memory == MAP_FAILED) throw std::system_error(error, std::generic_category());
  // The kernel would read far around each miss. ReadAheadJob asks for just what is needed.
  madvise(memory, status.st_size, MADV_RANDOM);
  slot_ = take_slot();
  slot_->is_lost = false;
  slot_->size = status.st_size;
  slot_->data = static_cast<uint8_t*>(memory);
  guard();
}

Mapping::~Mapping() {
  munmap(slot_->data.exchange(nullptr), slot_->size);
  slot_->is_taken = false;
}

Bytes Mapping::bytes() const { return {slot_->data, slot_->size}; }
bool Mapping::is_lost() const { return slot_->is_lost; }

}  // namespace fastload
