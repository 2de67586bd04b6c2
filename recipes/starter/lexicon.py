"""The things that questions can be written about, and their kinds."""

from collections.abc import Iterable

from capsvl.training.nouns import Nouns, words_of

PEOPLE = set(
    "person people man men woman women boy girl child children kid guy lady baby toddler player skier surfer "
    "skateboarder skater snowboarder batter catcher umpire pitcher rider".split()
)
KINDS = {
    "animal": "bird cat dog horse sheep cow elephant bear zebra giraffe goat duck puppy kitten",
    "vehicle": "bicycle bike car motorcycle airplane plane bus train truck boat van taxi",
    "furniture": "chair couch sofa bed table desk cabinet shelf dresser bookcase nightstand drawer",
    "device": "television tv laptop computer monitor keyboard phone remote camera controller speaker screen mouse",
    "appliance": "microwave oven stove toaster refrigerator fridge dishwasher blender",
    "food": "sandwich pizza donut cake bread rice pasta salad soup fries cheese egg",
    "fruit": "banana apple orange lemon strawberry grape",
    "vegetable": "broccoli carrot tomato lettuce onion potato pepper",
    "clothing": "shirt jacket coat pants shorts jeans dress hat cap sweater suit skirt glove wetsuit uniform scarf",
    "bag": "backpack handbag purse suitcase",
}
KIND_OF = {word: kind for kind, words in KINDS.items() for word in words.split()}
# Compounds that are not of their last word's kind.
KIND_OF |= {"hot dog": "food", "teddy bear": "toy", "cell phone": "device"}
SYNONYMS = [
    set(group.split())
    for group in (
        "couch sofa,television tv,bicycle bike,airplane plane jet aircraft,refrigerator fridge,handbag purse,"
        "racket racquet,donut doughnut,phone cellphone,suitcase luggage,man guy,woman lady,child kid,pants trousers,"
        "street road,jacket coat,hat cap,oven stove,cow cattle,cup mug"
    ).split(",")
]


class Lexicon(Nouns):
    def __init__(self, texts: Iterable[str]) -> None:
        super().__init__(texts)
        self.nouns = {word for word in self.uses if self.is_thing(word)} | PEOPLE | set(KIND_OF) | set(KINDS)

    def things(self, text: str) -> list[str]:
        """The nouns of a text, as written."""
        return [word for word in words_of(text) if word in self.nouns]

    def kind(self, thing: str) -> str | None:
        return KIND_OF.get(thing) or KIND_OF.get(self.singular(thing))

    def implied(self, things: Iterable[str]) -> set[str]:
        """Everything a photo with these things can be asked about: a couch is also a sofa, and furniture."""
        things = list(things)
        known = {self.singular(word) for thing in things for word in thing.split()}
        known |= {kind for thing in things if (kind := self.kind(thing))}
        known |= {word for group in SYNONYMS if group & known for word in group}
        return known | ({"person"} if known & PEOPLE else set())
