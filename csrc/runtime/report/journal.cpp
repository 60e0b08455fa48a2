#include "runtime/report/journal.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cctype>
#include <cerrno>
#include <chrono>
#include <initializer_list>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "chips/environment.h"
#include "runtime/machine.h"
#include "runtime/races/detector.h"
#include "runtime/report/ledger.h"

namespace foothill::runtime::journal {
namespace {

// A place is a kind, an operator, an origin and a cause. Its texts may quote sizes that change with
// every call, so it has at most kMaxVariants entries, and the last one counts the rest too.
constexpr size_t kMaxVariants = 8;
constexpr size_t kMaxEntries = 8192;
constexpr size_t kCatchAllEntries = 16;  // One for each kind, when the others are used up.
constexpr size_t kMaxTextBytes = 4096;
constexpr size_t kMaxOperators = 2048;  // More than the table has, with their gradients.

// The file <name>.numbers. Count i belongs to entry i of <name>.text, and call count i to
// field i of <name>.operators.
struct Numbers {
  std::array<int64_t, kMaxEntries> counts;
  std::array<int64_t, chips::kMaxDevices> has_memory_record;
  std::array<int64_t, kMaxOperators> calls;
};

std::atomic<const char*> current_test = "";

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

// Digits within a word, as in float64, are not a number.
std::string without_numbers(std::string_view text) {
  std::string rest;
  for (const unsigned char each : text) {
    const bool in_word =
        !rest.empty() && std::isalnum(static_cast<unsigned char>(rest.back())) != 0;
    if (std::isdigit(each) == 0 || in_word) rest.push_back(static_cast<char>(each));
  }
  return rest;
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
    for (std::unique_ptr<MemoryUse>& use : memory_) {
      if (use != nullptr) munmap(&std::exchange(use, nullptr)->record, sizeof(MemoryRecord));
    }
  }

  void count(const Finding& finding, const Origin& origin) {
    std::string place = describe_place(finding.kind, finding.op, origin);
    std::string text =
        join({finding.detail, finding.fix, name_of(finding.basis.evidence), finding.basis.source});
    // Otherwise a baseline that has one cause could hide another behind it.
    std::string key = place + without_numbers(finding.detail);
    const std::scoped_lock lock(mutex_);
    if (!open()) return;
    const bool full = entries_ >= kMaxEntries - kCatchAllEntries;
    if (full && !places_.contains(key)) {
      key = place = describe_place(finding.kind, "", {});
      text = join({"more findings, from too many lines to list", "", "", ""});
    }
    std::vector<Variant>& variants = places_[key];
    auto variant = std::ranges::find(variants, text, &Variant::text);
    if (variant == variants.end() && variants.size() >= (full ? 1 : kMaxVariants)) {
      variant = variants.end() - 1;
    }
    if (variant == variants.end()) {
      if (!append(".text", place + text)) return;
      variant = variants.insert(variants.end(), {std::move(text), entries_++});
    }
    if (const char* test = current_test; std::exchange(variant->test, test) != test) {
      note_test(variant->entry, test);
    }
    ++numbers_->counts.at(variant->entry);
  }

  void count_operator(const char* name, bool is_backward) {
    const std::scoped_lock lock(mutex_);
    if (!open()) return;
    int64_t*& calls = calls_[name].at(is_backward ? 1 : 0);
    if (calls == nullptr) {
      const std::string shown = std::string(name) + (is_backward ? " (backward)" : "");
      if (!append(".operators", join({shown}), O_CREAT)) return;
      calls = &numbers_->calls.at(operators_++);
    }
    ++*calls;
  }

  void note_memory(int device, bool may_begin, c10::function_ref<void(MemoryUse&)> note) {
    const std::scoped_lock lock(mutex_);
    std::unique_ptr<MemoryUse>& use = memory_.at(device);
    if (use == nullptr) {
      if (!may_begin || !open()) return;
      void* record = map_file("." + std::to_string(device) + ".memory", sizeof(MemoryRecord));
      if (record == nullptr) return;
      use = std::make_unique<MemoryUse>(*static_cast<MemoryRecord*>(record), start_,
                                        [this](const Site& site) { return number_of(site); });
      numbers_->has_memory_record.at(device) = 1;
    }
    note(*use);
  }

 private:
  struct Variant {
    std::string text;
    size_t entry;
    const char* test = nullptr;  // The last that met it.
  };

  // <name>.tests has a test's name after a colon, and then each entry that it met, with the
  // entry's count before it did.
  void note_test(size_t entry, const char* test) {
    const bool is_named = std::exchange(named_test_, test) == test;
    const std::string name = is_named ? "" : join({std::string(":") + test});
    const std::string met =
        std::to_string(entry) + " " + std::to_string(numbers_->counts.at(entry));
    append(".tests", name + join({met}), O_CREAT);
  }

  // Line n of a MemoryRecord is entry n - 1 of <name>.lines.
  size_t number_of(const Site& site) {
    const std::tuple key(site.user.code, site.user.offset, site.library.code, site.library.offset);
    if (const auto known = sites_.find(key); known != sites_.end()) return known->second;
    const auto line_of = line_of_frame.load();
    if (site.user.code == nullptr || line_of == nullptr) return 0;
    const SourceLine user = line_of(site.user);
    const SourceLine library = line_of(site.library);
    std::string text =
        join({user.file, std::to_string(user.line), library.file, std::to_string(library.line)});
    auto line = lines_.find(text);
    if (line == lines_.end()) {
      if (lines_.size() + 1 == MemoryRecord::kLines || !append(".lines", text, O_CREAT)) return 0;
      line = lines_.emplace(std::move(text), lines_.size() + 1).first;
    }
    return sites_[key] = line->second;
  }

  void* map_file(const std::string& suffix, size_t size) {
    const int file = ::open((path_ + suffix).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0) {
      give_up(errno);
      return nullptr;
    }
    // With holes in the file, a full disk would end the program with SIGBUS.
    int error = posix_fallocate(file, 0, static_cast<off_t>(size));
    void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (error == 0 && mapping == MAP_FAILED) error = errno;
    ::close(file);
    return error == 0 || give_up(error) ? mapping : nullptr;
  }

  bool open() {
    if (numbers_ != nullptr || stopped_) return !stopped_;
    start_ = MemoryUse::Clock::now();
    const std::string pid = std::to_string(getpid());
    const std::string date = std::to_string(
        std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count());
    path_ = directory_ + "/" + date + "-" + pid;

    numbers_ = static_cast<Numbers*>(map_file(".numbers", sizeof(Numbers)));
    if (numbers_ == nullptr) return false;

    const std::string header =
        join({pid, chips::variable("RANK"), date, settings().chip.name,
              std::to_string(settings().memory), settings().lenient ? "1" : "0",
              races::detecting() ? "1" : "0"});
    if (!append(".text", header, O_CREAT)) return false;
    for (Ledger* ledger : ledgers_) ++ledger->journals;
    return true;
  }

  // The file is not held open, because programs close descriptors that they do not know.
  bool append(const char* suffix, const std::string& record, int flags = 0) {
    const int file =
        ::open((path_ + suffix).c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | flags, 0600);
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
  MemoryUse::Clock::time_point start_;
  Numbers* numbers_ = nullptr;
  std::unordered_map<std::string, std::vector<Variant>> places_;
  size_t entries_ = 0;
  const char* named_test_ = nullptr;
  std::unordered_map<const char*, std::array<int64_t*, 2>> calls_;  // Forward, and backward.
  size_t operators_ = 0;
  std::array<std::unique_ptr<MemoryUse>, chips::kMaxDevices> memory_;
  std::map<std::tuple<const void*, int32_t, const void*, int32_t>, size_t> sites_;
  std::unordered_map<std::string, size_t> lines_;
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
  set_test(chips::variable("FOOTHILL_TEST"));
  finding_listener = [](const Finding& finding) { count(finding, {}); };
  races::set_detecting(chips::variable("FOOTHILL_RACES") != "0");
}

void count(const Finding& finding, const Origin& origin) {
  if (Journal* journal = current) journal->count(finding, origin);
}

void set_test(std::string_view name) {
  current_test = lasting_name(name);
}

void count_operator(const char* name, bool is_backward) {
  if (Journal* journal = current) journal->count_operator(name, is_backward);
}

void note_memory(int device, bool may_begin, c10::function_ref<void(MemoryUse&)> note) {
  if (Journal* journal = current) journal->note_memory(device, may_begin, note);
}

std::atomic<SourceLine (*)(Site::Frame)> line_of_frame = nullptr;

}  // namespace foothill::runtime::journal
