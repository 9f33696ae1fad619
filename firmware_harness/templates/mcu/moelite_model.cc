// Written by moelite.
#include "moelite.h"

namespace moelite {

const char* const kLabels[kClasses] = {
{% for label in labels %}
    {{ label | c_string }},
{% endfor %}
};
const char* const kExpertNames[kExperts] = { {{- experts | map("c_string") | join(", ") -}} };

{% for model in models %}
alignas(16) static const unsigned char kModel{{ loop.index0 }}[] = {
{{ model | numbers }}
};
{% endfor %}

extern const unsigned char* const kModels[] = { {%- for model in models %}kModel{{ loop.index0 }}{{ ", " if not loop.last }}{% endfor -%} };

}  // namespace moelite
