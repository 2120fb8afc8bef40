"""What the ranking knows of English and Chinese beyond a stemmer's rules."""

import re

# Each line is a word, then the forms of it that no suffix rule reaches.
_FORMS = """
become became, begin began begun, break broke broken, bring brought, build built, buy bought, catch caught,
child children, choose chose chosen, come came, draw drew drawn, drink drank, drive drove driven, eat ate eaten,
fall fell fallen, feed fed, feel felt, find found, fly flew flown, forget forgot forgotten, freeze froze frozen,
get got gotten, give gave given, go went gone, grow grew grown, hang hung, hear heard, hide hid hidden, hold held,
index indices, keep kept, know knew known, lose lost, make made, man men, meet met, pay paid, person people,
ride rode ridden, run ran, say said, see saw seen, sell sold, send sent, sing sang sung, sleep slept,
speak spoke spoken, spend spent, steal stole stolen, stick stuck, swim swam, take took taken, teach taught, tell told,
think thought, throw threw thrown, understand understood, wake woke, wear wore worn, win won, woman women,
write wrote written
"""
IRREGULAR = {form: base for base, *forms in map(str.split, _FORMS.split(",")) for form in forms}

# Words that shape a question, and say nothing of its subject.
_FILLER = """
a about after again ago all also am an and any anything are as at be because been before being between both but by
can could d did do does doing don during each earlier for from had has have having he her here him his how i if in into
is it its just ll long m many me might more most much must my myself need of on once one only or other our ours out
over please re really s shall she should since so some something such t than that the their them then there these they
this those through to too until up us ve very want was we were what when where whether which while who whom whose why
will with would you your
chat conversation discuss discussed mention mentioned previous previously recall remember remind said say talked tell
told wondering
的 了 吗 呢 吧 啊 是 在 和 与 我 你 他 她 它 们 这 那 哪 什 么 怎 请 把 被 就 都 也
"""
FILLER = frozenset(_FILLER.split())

# Words that usually frame a request or place it in time, though in code they may be the very subject.
_FRAMING = """
advice current currently explain get good help idea ideas know lately like looking name new now recent recently
recommend recommendation recommendations recommended show suggest suggested suggestion suggestions take think thinking
tip tips use used using
"""
FRAMING = frozenset(_FRAMING.split())

QUESTION = re.compile(r"[?\uff1f]\s*$|\w\? |^\s*(wh(at|y|ich|en|ere|o)|how|did) |什么|怎么|多少|哪|吗", re.I)

# A question may say whose words it is after.
ABOUT_USER = re.compile(r"\b(I|[Mm]y|me|[Tt]he user)\b|我(?!们)|用户说")
ABOUT_ASSISTANT = re.compile(
    r"\b[Yy]ou (\w+ed|said|told|gave|wrote|made)\b|\bdid you\b|你(之前|刚才)?(说|提|建议|推荐)"
)
