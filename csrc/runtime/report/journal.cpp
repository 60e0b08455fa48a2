#include "runtime/report/journal.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <initializer_list>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "chips/environment.h"
#include "runtime/machine.h"
#include "runtime/races/detector.h"
#include "runtime/report/ledger.h"
#include "runtime/report/timeline.h"

namespace foothill::runtime::journal {
namespace {

// A place is a kind, an operator and an origin. Its texts may quote sizes that change with every
// call, so it has at most kMaxVariants entries, and the last one counts the rest too.
constexpr size_t kMaxVariants = 8;
constexpr size_t kMaxEntries = 8192;
constexpr size_t kCatchAllEntries = 16;  // One for each kind, when the others are used up.
constexpr size_t kMaxTextBytes = 4096;

// The file <name>.numbers. Count i belongs to entry i of <name>.text.
struct Numbers {
  std::array<int64_t, kMaxEntries> counts;
  std::array<Timeline, chips::kMaxDevices> timelines;
};

// Each field ends in a zero byte.
std::string join(std::initializer_list<std::string_view> fields) {
  std::string record;
  for (const std::string_view field : fields) {
    record.append(field.substr(0, std::min(field.find('\0'), kMaxTextBytes))).push_back('\0');
  }
  return record;
}

std::string describe_place(FindingKind kind, std::string_view op, const Origin& origin) {
  return join({std::to_string(static_cast<int>(kind)), op, origin.user.file,
               std::to_string(origin.user.line), origin.library.file,
               std::to_string(origin.library.line), origin.other.file,
               std::to_string(origin.other.line)});
}

template <class Clock>
int64_t nanoseconds() {
  return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
}

class Journal {
 public:
  Journal(std::string directory, std::vector<Ledger*> ledgers)
      : directory_(std::move(directory)), ledgers_(std::move(ledgers)) {}

  Journal* for_child() const { return new Journal(directory_, ledgers_); }

  // Later events are dropped. A ledger that stayed attached would outlast its report.
  void close() {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
    for (const Ledger* ledger : ledgers_) shmdt(ledger);
    if (numbers_ != nullptr) munmap(std::exchange(numbers_, nullptr), sizeof(Numbers));
  }

  void count(const Finding& finding, const Origin& origin) {
    std::string place = describe_place(finding.kind, finding.op, origin);
    std::string text =
        join({finding.detail, finding.fix, name_of(finding.basis.evidence), finding.basis.source});
    const std::scoped_lock lock(mutex_);
    if (!open()) return;
    const bool full = entries_ >= kMaxEntries - kCatchAllEntries;
    if (full && !places_.contains(place)) {
      place = describe_place(finding.kind, "", {});
      text = join({"more findings, from too many lines to list", "", "", ""});
    }
    std::vector<Variant>& variants = places_[place];
    auto variant = std::ranges::find(variants, text, &Variant::text);
    if (variant == variants.end() && variants.size() >= (full ? 1 : kMaxVariants)) {
      variant = variants.end() - 1;
    }
    if (variant == variants.end()) {
      if (!append(place + text)) return;
      variant = variants.insert(variants.end(), {std::move(text), entries_++});
    }
    ++numbers_->counts.at(variant->entry);
  }

  void note_memory(int device, size_t allocated, bool may_open) {
    const std::scoped_lock lock(mutex_);
    if (may_open ? !open() : numbers_ == nullptr) return;
    numbers_->timelines.at(device).add(nanoseconds<std::chrono::steady_clock>() - start_,
                                       static_cast<int64_t>(allocated));
  }

  void note_out_of_memory(int device, size_t requested) {
    const std::scoped_lock lock(mutex_);
    if (!open()) return;
    int64_t& largest = numbers_->timelines.at(device).largest_failed;
    largest = std::max(largest, static_cast<int64_t>(std::min<size_t>(requested, INT64_MAX)));
  }

 private:
  struct Variant {
    std::string text;
    size_t entry;
  };

  bool open() {
    if (numbers_ != nullptr || stopped_) return !stopped_;
    start_ = nanoseconds<std::chrono::steady_clock>();
    const std::string pid = std::to_string(getpid());
    const std::string date = std::to_string(nanoseconds<std::chrono::system_clock>());
    path_ = directory_ + "/" + date + "-" + pid;

    const int file = ::open((path_ + ".numbers").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0) return give_up(errno);
    // With holes in the file, a full disk would end the program with SIGBUS.
    int error = posix_fallocate(file, 0, sizeof(Numbers));
    void* mapping = mmap(nullptr, sizeof(Numbers), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (error == 0 && mapping == MAP_FAILED) error = errno;
    ::close(file);
    if (error != 0) return give_up(error);
    numbers_ = static_cast<Numbers*>(mapping);

    const std::string header =
        join({pid, chips::variable("RANK"), date, settings().chip.name,
              std::to_string(settings().memory), settings().lenient ? "1" : "0"});
    if (!append(header, O_CREAT)) return false;
    for (Ledger* ledger : ledgers_) ++ledger->journals;
    return true;
  }

  // The file is not held open, because programs close descriptors that they do not know.
  bool append(const std::string& record, int flags = 0) {
    const int file =
        ::open((path_ + ".text").c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | flags, 0600);
    if (file < 0) return give_up(errno);
    const ssize_t written = write(file, record.data(), record.size());
    const int error = written < 0 ? errno : ENOSPC;
    ::close(file);
    return std::cmp_equal(written, record.size()) || give_up(error);
  }

  bool give_up(int error) {
    stopped_ = true;
    for (Ledger* ledger : ledgers_) ledger->error = error;
    return false;
  }

  const std::string directory_;
  const std::vector<Ledger*> ledgers_;
  std::mutex mutex_;
  std::string path_;
  bool stopped_ = false;
  int64_t start_ = 0;
  Numbers* numbers_ = nullptr;
  std::unordered_map<std::string, std::vector<Variant>> places_;
  size_t entries_ = 0;
};

// Journals are never freed: another thread may be writing in one.
std::atomic<Journal*> current = nullptr;

// The parent's lock may be held by a thread that the child does not have.
void start_afresh_in_child() {
  if (const Journal* parents = current) current = parents->for_child();
}

}  // namespace

void keep_in(const std::string& directory) {
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, start_afresh_in_child);
  Journal* next = directory.empty() ? nullptr : new Journal(directory, attach_ledgers());
  if (Journal* previous = current.exchange(next)) previous->close();
}

void keep_without_origins() {
  const std::string directory(chips::variable("FOOTHILL_JOURNALS"));
  if (directory.empty() || recording_findings()) return;
  keep_in(directory);
  finding_listener = [](const Finding& finding) { count(finding, {}); };
  races::set_detecting(chips::variable("FOOTHILL_RACES") != "0");
}

void count(const Finding& finding, const Origin& origin) {
  if (Journal* journal = current) journal->count(finding, origin);
}

void note_allocation(int device, size_t now_allocated) {
  if (Journal* journal = current) journal->note_memory(device, now_allocated, true);
}

// A forked worker that only drops its parent's tensors has not used the device.
void note_release(int device, size_t now_allocated) {
  if (Journal* journal = current) journal->note_memory(device, now_allocated, false);
}

void note_out_of_memory(int device, size_t requested) {
  if (Journal* journal = current) journal->note_out_of_memory(device, requested);
}

}  // namespace foothill::runtime::journal
