import numpy as np
import pytest
import scipy.io
import scipy.sparse

import infobound as ib
from infobound.robustness.conflicts.given import GraphConflicts, read_graph
from infobound.robustness.selection import pick_rows

LABELS = [0, 1, 1, 1, 0]
STAR = np.array([(0, 1), (0, 2), (0, 3)])
MATRIX = scipy.sparse.coo_array((np.ones(3), tuple(STAR.T)), shape=(5, 5))


def assert_star(floor):
    assert (floor.conflicts, floor.errors) == (3, 1)
    assert floor.cross_entropy == pytest.approx(0.8 * 0.562335144619)


@pytest.mark.parametrize(
    "graph",
    [
        STAR,
        STAR.astype(float),
        STAR.astype(np.uint8),
        [(1, 0), (0, 1), (0, 2), (3, 0), (0, 2)],
        {(0, 1), (0, 2), (0, 3)},
        MATRIX,
        scipy.sparse.csr_matrix(MATRIX + MATRIX.T),
        scipy.sparse.coo_array(([1, 1, 1, 0], ([0, 0, 0, 4], [1, 2, 3, 1])), shape=(5, 5)),
        MATRIX.toarray(),
        MATRIX.toarray() > 0,
    ],
)
def test_every_form_of_one_graph(graph):
    assert_star(ib.graph_floor(graph, LABELS))


def test_a_matrix_of_one_class_against_the_other_needs_no_labels():
    floor = ib.graph_floor(scipy.sparse.csr_array([[1, 1, 1], [0, 0, 0]]))
    assert_star(floor)
    assert floor.q.tolist() == [0.25, 1, 0.75, 0.75, 0.75]


@pytest.mark.parametrize(
    "text",
    [
        "0 1\n0 2\n0 3",
        '\ufeff"source","target"\r\n0,1\r\n0,2\r\n0,3\r\n\r\n',
        "# a comment\n% another\n0\t1\n0\t2 # why\n0\t3\n",
        "0;1;\n0;2;\n0;3;\n",
        "0 1 {}\n0 2 {}\n0 3 {}\n",
        "0.000000e+00 1.000000e+00\n0.0 2.0\n0, 3\n",
        "Conflicts of 2024, run 3\n\nsource,target\n0,1\n0,2\nsource,target\n0,3\n",
        ",source,target\n0,0,1\n1,0,2\n2,0,3\n",
        ",0,1\n0,0,1\n1,0,2\n2,0,3\n",
        "weight;to;from\n0,5;1;0\n2;2;0\n1;3;0\n",
        "0 1 0.5\n0 2 2\n0 3 1\n",
        "0 1 {'weight': 3, 'kind': 'a'}\n0 2 {}\n0 3 {}\n",
        "u,v,distance\n0,1,0\n0,2,1.5\n0,3,2\n",
        "(0, 1)\n(0, 2)\n(0, 3)\n",
    ],
)
def test_edge_lists_as_people_save_them(tmp_path, text):
    (tmp_path / "edges.txt").write_bytes(text.encode())
    assert_star(ib.graph_floor(tmp_path / "edges.txt", LABELS))


@pytest.mark.parametrize(
    "labels",
    ["0\n1\n1\n1\n0\n", "label\n0\n1\n1\n1\n0\n", "cat\ndog\ndog\ndog\ncat\n", "label\na\nb\nb\nb\na\n"],
)
def test_binary_graph_files_and_label_files(tmp_path, labels):
    np.save(tmp_path / "graph.npy", STAR)
    scipy.sparse.save_npz(tmp_path / "graph.npz", MATRIX)
    scipy.io.mmwrite(tmp_path / "graph.mtx", MATRIX)
    (tmp_path / "labels.csv").write_text(labels)
    for name in ("graph.npy", "graph.npz", "graph.mtx"):
        assert_star(ib.graph_floor(tmp_path / name, tmp_path / "labels.csv"))


def test_edges_inside_a_class_are_left_out_with_a_note():
    floor = ib.graph_floor([*STAR, (1, 2), (4, 4)], LABELS)
    assert_star(floor)
    assert "2 edges join vertices of one class" in floor.notes[0]


@pytest.mark.parametrize(
    ("graph", "labels", "message"),
    [
        (STAR + 2, LABELS, "counted from 0"),
        (STAR - 1, LABELS, "Edge 0 joins -1"),
        (STAR + 0.5, LABELS, "Edge 0"),
        (STAR.T, LABELS, "m x 2"),
        ([(0, 1), (2,)], LABELS, "pair"),
        (STAR, None, "--labels"),
        (STAR, [0, 0, 0, 0], "two classes"),
        (STAR, [LABELS, LABELS], "one label for each vertex"),
        (MATRIX, None, "--labels"),
        (MATRIX + MATRIX.T, None, "--labels"),
        (MATRIX, LABELS[:4], "4 labels"),
        ("absent.txt", LABELS, "no graph file"),
        (STAR, "abcd", "no file abcd"),
    ],
)
def test_a_bad_graph_is_named(graph, labels, message):
    with pytest.raises(ib.DataError, match=message):
        ib.graph_floor(graph, labels)


@pytest.mark.parametrize("text", ["0 1\n0 x\n", "0 1\n1,0,2\n", "0 1\n0.5 2\n", "0 1\nnan 2\n"])
def test_a_bad_line_is_named(tmp_path, text):
    (tmp_path / "edges.txt").write_text(text)
    with pytest.raises(ib.DataError, match="line 2"):
        ib.graph_floor(tmp_path / "edges.txt", LABELS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source,target\n0,1\n#N/A,3\n", "line 3"),
        ("source,target\n#REF!,#REF!\n0,1\n", "line 2"),
        ("source,target\nNA,NA\n0,1\n", "line 2"),
        ("source,target\n0,1\n,3\n", "line 3"),
        ("0;1\n0;1.000\n", "line 2"),
        ('source,target\n0,"1,003"\n', "line 2 has '0' and '1,003'"),
        ("source,target\n0,1,003\n", "more cells than its heading"),
        (",0,1\n,0,2\n", "starts with an empty cell"),
        ("", "holds no edges"),
        ("0,0,1\n1,0,2\n2,0,3\n", "the first counts the lines"),
        ("0,1,1\n0,2,0\n", "may mean that they are no edges"),
    ],
)
def test_an_edge_list_with_a_fault_or_two_readings_is_refused(tmp_path, text, message):
    (tmp_path / "edges.csv").write_text(text)
    with pytest.raises(ib.DataError, match=message):
        ib.graph_floor(tmp_path / "edges.csv", LABELS)


def test_a_first_line_that_pandas_may_have_written_gets_a_note(tmp_path):
    (tmp_path / "edges.csv").write_text("0,1\n2,3\n4,5\n")
    (tmp_path / "labels.csv").write_text("0\n1\n0\n1\n0\n1\n")
    floor = ib.graph_floor(tmp_path / "edges.csv", tmp_path / "labels.csv")
    assert (
        floor.conflicts == 3 and ["heading that pandas writes" in note for note in floor.notes] == [True] * 2
    )
    (tmp_path / "edges.csv").write_text("source,target\n")
    assert "no edges" in ib.graph_floor(tmp_path / "edges.csv", LABELS).notes[0]


@pytest.mark.parametrize(
    "labels",
    [
        "id,label\n0,a\n2,a\n1,b\n3,b\n",
        "class,Node ID\na,0\na,2\nb,1\nb,3\n",
        ",vertex,kind\n0,0,a\n1,2,a\n2,1,b\n3,3,b\n",
        ",label\n0,5\n2,5\n1,7\n3,7\n",
        "0 5\n2 5\n1 7\n3 7\n",
    ],
)
def test_labels_follow_their_vertex_numbers(tmp_path, labels):
    (tmp_path / "labels.csv").write_text(labels)
    assert ib.graph_floor([(0, 1), (2, 3)], tmp_path / "labels.csv").cross_entropy == pytest.approx(np.log(2))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("id,label\n1,a\n2,a\n3,b\n4,b\n", "none for the vertex 0"),
        ("id,label\n0,a\n1,a\n1,b\n3,b\n", "none for the vertex 2"),
        ("id,kind,sort\n0,a,c\n1,b,c\n2,a,d\n3,b,d\n", "Cannot tell which column"),
        ("id\n0\n1\n2\n3\n", "Cannot tell which column"),
        ("label\nabout 0\n" + "1\n0\n" * 100, "Line 2"),
        ("label\ncat\nCat\ndog\ndog\n", "Spell them alike"),
        ("label\nNA\n1\n0\n1\n0\n1\n", "Line 2"),
        ('label\n0\n""\n0\n1\n0\n1\n', "Line 3"),
    ],
    ids=lambda text: text[:20],
)
def test_a_vertex_without_a_label_is_refused(tmp_path, labels, message):
    (tmp_path / "labels.csv").write_text(labels)
    with pytest.raises(ib.DataError, match=message):
        ib.graph_floor([(0, 1), (2, 3)], tmp_path / "labels.csv")


def test_a_graphs_certificate_is_checked_against_the_graph(tmp_path):
    ib.graph_floor(STAR, LABELS).save_certificate(tmp_path / "proof.npz")
    assert ib.verify(tmp_path / "proof.npz", graph=MATRIX, labels=LABELS).attained == (True,)
    for other, message in ((STAR[:2], "do not conflict"), ([*STAR, (4, 1)], "sum to over 1")):
        with pytest.raises(ib.CertificateError, match=message):
            ib.verify(tmp_path / "proof.npz", graph=other, labels=LABELS)
    with pytest.raises(ib.DataError, match="--graph"):
        ib.verify(tmp_path / "proof.npz", ib.Dataset(np.zeros((5, 1)), LABELS))


def test_a_part_of_a_graph_keeps_the_edges_among_its_points():
    points = pick_rows(read_graph(STAR, LABELS)[1], None)
    assert points.rows.tolist() == [0, 4, 1, 2, 3]
    ((graph,),) = GraphConflicts(points, STAR, 5).take(np.array([0, 2, 4])).graphs()
    assert np.hstack(list(graph.edges())).T.tolist() == [[0, 1], [0, 2]]
