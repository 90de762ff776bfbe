import pytest

from sandloop.evals.scorers.choice import choice, chosen


@pytest.mark.parametrize(
    ("answer", "letters"),
    [
        ("A careful reading rules out (B), so the answer is **D**.", "D"),
        ("D", "D"),
        ("d\n", "D"),
        ("(D).", "D"),
        ("I", "I"),
        ("Option D", "D"),
        ("D) a state of matter", "D"),
        ("(D) Vitamin A", "D"),
        ("D. Hepatitis B", "D"),
        ("**D**", "D"),
        (r"So $\boxed{\text{(D)}}$", "D"),
        ("Answer: A", "A"),
        ("**Answer:** (c) sodium", "C"),
        ("the answer is b.", "B"),
        ("The answer is A because it dissolves.", "A"),
        ("The answer is I.", "I"),
        ("The answer is a salt, so (C).", "C"),
        ("Answer: I think it is (B).", "B"),
        ("The answer is B. No, wait. Final answer: C", "C"),
        ("The answer is not A. The answer is C.", "C"),
        ("The answer is C, and B is a trap.", "C"),
        ("The answer is (C), not (B).", "C"),
        ("The correct answer is C. Option B is wrong.", "C"),
        ("The best option for this patient is E.", "E"),
        ("The correct answer is:\n\n**(B) Lithium**", "B"),
        ("B is correct. A is not.", "B"),
        ("I would go with C.", "C"),
        ("It must be (C) rather than (B).", "C"),
        ("(A) is wrong, which leaves (B).", "B"),
        ("Let me see.\n\nC", "C"),
        ("A. too acidic\nB. too basic\n**C. neutral**\nD. a gas", "C"),
        ("A. too acidic\nB. too basic\nC. neutral\n\nSo I pick option B.", "B"),
        ("<think>The answer is A.</think>B", "B"),
        ("Answer: C\nThe other answers A and B are wrong.", "C"),
        ("The answer is B. Answer C would need heat.", "B"),
        ("Answer: E. Vitamin C is the best", "E"),
        ("Answer: D (Vitamin A is right)", "D"),
        ("Answer: b) Paris", "B"),
        ("Answer C", "C"),
        ("Final answer C", "C"),
        ("The answer I get is C, from (B).", "C"),
        ("Clearly B is correct.", "B"),
        ("The answer is B. No, option C is correct.", "C"),
        ("A, C", "AC"),
        ("The answers are A and C.", "AC"),
        ("Answer: B or C", "BC"),
        ("答案：B", "B"),
        ("答案是B。", "B"),
        ("A项错误，C项也不对，故选B。", "B"),
        ("答案不是A，答案是（Ｃ）。", "C"),
        ("**最终答案：** 【D】", "D"),
        ("正确答案为A、C", "AC"),
        ("A. 太酸\nB. 太碱\nC. 中性\n\n所以答案是 C，因为它是中性的。", "C"),
        ("正解はBです。", "B"),
        ("정답은 B입니다.", "B"),
        ("Правильный ответ — B, потому что A не подходит.", "B"),
        ("Die richtige Antwort ist A weil es passt.", "A"),
        ("A resposta correta é C.", "C"),
        ("La respuesta no es A. La respuesta es B.", "B"),
        ("Las respuestas son A y C.", "AC"),
        ("Réponse : B) Paris", "B"),
        ("الإجابة: B", "B"),
        ("सही उत्तर B है।", "B"),
        ("คำตอบคือB", "B"),
        ("Erantzuna: D", "D"),
        ("Mae'n rhaid mai B ydy hi.", "B"),
        ("我不知道。", ""),
        ("答案不是B。", ""),
        ("He has hepatitis B.", ""),
        ("", ""),
        ("A patient with hepatitis B needs vitamin K daily.", ""),
        ("I do not know.", ""),
        ("The answer is E.coli", ""),
        ("(A) one\n(B) two\n(C) three", ""),
    ],
)
def test_the_choice_is_what_the_answer_settles_on(answer, letters):
    assert chosen(answer) == set(letters)


@pytest.mark.parametrize(
    ("answer", "truth", "score"),
    [("B", "b", 1), ("B", "(B)", 1), ("B", "B. Paris", 1), ("B, C", "B", 0), ("C, A", "A,C", 1), ("A", "A, C", 2 / 3)],
)
def test_one_letter_must_match_and_several_get_their_f1(answer, truth, score):
    assert choice(answer, truth) == pytest.approx(score)


@pytest.mark.parametrize("filler", ["A, ", "answer ", "(A)", "\n", "**A", " ", "答案", "答案A"])
def test_a_degenerate_reply_is_scored(filler):
    assert choice(filler * 100_000 + ".\nAnswer: B", "B") == 1
