/* NIXL's plugin API version stayed at 1 while its layouts changed, and it exports no other. But its
 * libraries hold a log line that names the release, so we read that from their loaded images. */
#include "version.h"

#include "failure.h"

#include <algorithm>
#include <link.h>
#include <string_view>

namespace plait_nixl
{
namespace
{

/* docs/nixl.md says what to check before adding one. */
constexpr std::string_view known_releases[] = {"1.0.0", "1.0.1", "1.1.0", "1.2.0",
                                               "1.3.0", "1.3.1", "1.3.2", "1.4.0",
                                               "1.4.1", "1.5.0", "1.5.1", "1.5.2"};

/* The label and the release are neighbouring C strings, perhaps with padding between them. */
std::string_view release_in(std::string_view image)
{
    constexpr std::string_view label = "NIXL version: ";
    constexpr size_t longest_release = 32;
    size_t start = image.find(label);
    if (start != image.npos)
        start = image.find_first_not_of('\0', start + label.size());
    if (start == image.npos)
        return {};
    std::string_view release = image.substr(start, longest_release);
    return release.substr(0, release.find('\0'));
}

bool is_nixl_library(std::string_view path)
{
    constexpr std::string_view prefix = "libnixl";
    return path.substr(path.rfind('/') + 1, prefix.size()) == prefix;
}

bool is_known(std::string_view release)
{
    return std::count(std::begin(known_releases), std::end(known_releases), release);
}

/* Stops at the first release that is not known, should the process hold several. */
int read_release(dl_phdr_info *library, size_t, void *result)
{
    if (!is_nixl_library(library->dlpi_name))
        return 0;
    for (size_t i = 0; i < library->dlpi_phnum; i++) {
        const auto &segment = library->dlpi_phdr[i];
        if (segment.p_type != PT_LOAD || (segment.p_flags & (PF_R | PF_W)) != PF_R)
            continue;
        const auto *start = reinterpret_cast<const char *>(library->dlpi_addr + segment.p_vaddr);
        std::string_view release = release_in({start, segment.p_filesz});
        if (!release.empty()) {
            *static_cast<std::string_view *>(result) = release;
            return !is_known(release);
        }
    }
    return 0;
}

} // namespace

void require_known_nixl()
{
    std::string_view release;
    dl_iterate_phdr(read_release, &release);
    if (is_known(release))
        return;
    std::string text = "the backend PLAIT does not know the layouts of ";
    text += release.empty() ? "a NIXL that names no release" : "NIXL " + std::string(release);
    text += "; use a newer Plait, or one of NIXL";
    for (std::string_view known : known_releases)
        text.append(" ").append(known);
    throw Failure(Status::unsupported, text);
}

} // namespace plait_nixl
