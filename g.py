
for e in [
    "grid(lr=(1,2),n=range(2))",
    "grid(net=(64,64))",
    "grid(lr=[])",
    "paired(a=[1,2],b=[1])",
    "grid(a=[1,2])*grid(a=[3])",
    "grid(a=[1,2]).exclude(b=1)",
    "grid(a=[1,2]).exclude(a=[1,2])",
    'grid(a=[1,2]).exclude(a="1")',
    'grid(a=[None,-1e-5,"x y",""])',
    "grid(seed=[0,1])",
    "grid(a=(x for x in [1,2]))",
    "grid(a=[1]).derive(c=lambda p:p.a)",
    'grid(a=[.1*3],memory="4G")',
]:
    try:
        print(e, "->", eval(e).commands("python t.py"))
    except Exception as x:
        print(e, "!!", repr(x))
